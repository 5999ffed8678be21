// Recognises a concat of slices of one tensor as a view of it, which needs no kernel.
#ifndef STAIR_LOWER_GRAPH_REJOIN_H
#define STAIR_LOWER_GRAPH_REJOIN_H

#include "ir/builder.h"

// Takes a concat that has not been emitted. Returns NULL unless it is a roll, or gathers neighbours into channels.
struct ir_node *rejoin_slices(struct ir_builder *builder, struct ir_node *concat);

#endif
