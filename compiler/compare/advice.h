// Turns findings into --keep-f32 patterns.
#ifndef STAIR_COMPILER_COMPARE_ADVICE_H
#define STAIR_COMPILER_COMPARE_ADVICE_H

#include "compiler/compare/survey.h"

typedef VECTOR(const char *) patterns;

// The node whose result a conversion narrows, or for anything else the node itself.
const struct ir_node *advice_producer(const struct ir_node *node);
// The first product that a conversion feeds, or NULL.
const struct ir_node *advice_consumer(struct arena *arena, const struct ir_module *graph, const struct ir_node *node);

// Adds the patterns, in `arena`, that should cure a survey's findings. Returns whether any is new.
bool advice_extend(struct arena *arena, const struct survey *survey, patterns *advice);

#endif
