// Facts about the tensors of a graph that several passes ask for.
#ifndef STAIR_LOWER_GRAPH_TENSORS_H
#define STAIR_LOWER_GRAPH_TENSORS_H

#include "ir/ir.h"

// Elements that may always be stored in place of their recipe.
enum { SMALL_CONSTANT = 1 << 18 };

const struct index *tensor_count(const struct ir_node *tensor);
// The operand of a view that fills with zero, else the tensor itself.
struct ir_node *tensor_under_view(struct ir_node *tensor);
// Whether a view typically has several times as many elements as its operand: a broadcast or windows.
bool view_expands(const struct ir_node *view);

// Whether a node is a cast to a larger type.
bool cast_widens(const struct ir_node *node);
const struct index_list *reduced_shape(const struct ir_node *reduce);
// Roughly the instructions that one element of a node takes, its operands aside.
int operation_cost(const struct ir_node *node);

// The sizes of a contraction's axis groups.
struct contraction_sizes {
    const struct index *batch, *free[2], *depth;
};

struct contraction_sizes contraction_sizes(const struct ir_node *contract);

// Whether a node is a contraction or attention.
bool is_product(const struct ir_node *node);
bool is_comparison(const struct ir_node *node);
// How many times each node is an operand, by id.
int *tensor_users(struct arena *arena, const struct ir_module *module);

// Each node's flags, by id.
enum tensor_flag {
    TENSOR_EVALUABLE = 1,  // Known at compile time, and cheap enough to compute then.
    TENSOR_HAS_DATA = 2,   // Comes from a literal, a source or an intricate formula.
    TENSOR_ACTIVATION = 4, // Comes from a contraction that runs on the GPU.
    TENSOR_STAYS_WIDE =
        8, // Reaches a norm, an output or a comparison of tensors before any contraction, or holds a huge constant.
    TENSOR_DECODED =
        16, // Known at compile time, but larger than the bytes that it comes from, so computed at each run.
};

unsigned char *tensor_flags(struct arena *arena, const struct ir_module *module);

#endif
