// Applies --keep-f32 patterns to a graph.
#ifndef STAIR_COMPILER_KEEP_H
#define STAIR_COMPILER_KEEP_H

#include "ir/ir.h"
#include "support/error.h"

// Marks the nodes that match. Fails if none does, or if the module is past the graph level.
bool keep_matching_nodes(struct ir_module *module, const char *pattern, struct error *error);

#endif
