// Applies --state: pairs a graph's outputs with its inputs by their names.
#ifndef STAIR_COMPILER_STATE_H
#define STAIR_COMPILER_STATE_H

#include "ir/ir.h"
#include "support/error.h"

// Each `*` in `output` matches any text, which then stands for the same `*` in `input`.
struct state_pattern {
    const char *output, *input;
};

bool state_check_pattern(struct state_pattern pattern, struct error *error);
// Appends a `state` for each output that the pattern matches.
bool state_add_pairs(struct ir_module *graph, struct state_pattern pattern, struct error *error);

#endif
