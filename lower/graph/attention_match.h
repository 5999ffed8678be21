// What the attention pass knows of one softmax(modify(q * k')) * v, between finding it and building its node.
#ifndef STAIR_LOWER_GRAPH_ATTENTION_MATCH_H
#define STAIR_LOWER_GRAPH_ATTENTION_MATCH_H

#include "lower/graph/masks.h"
#include "lower/passes.h"

// A tensor's element, at coordinates over the axes of the scores.
struct element {
    const struct ir_node *node;
    const struct index_list *at;
};

struct finder {
    struct mask_reader masks;
    int *users;
    const struct lower_options *options;
};

typedef VECTOR(struct element) element_list;

enum { FIRST_LEFT, FIRST_RIGHT, WEIGHTS, VALUES, FACTORS };

struct match {
    const struct ir_node *second; // The product with the values.
    const struct index_list *shape, *axes;
    const struct ir_node *softmax;
    const struct index *key;
    enum ir_zero_rows zeros;
    int extra_users; // Of the weights, beyond the pattern's own.
    struct element logits, first;
    int key_side; // Of the first product.
    // The pointwise nodes from the first product to the logits, operands first, and what else they read.
    element_list steps, sides;
    // Where the softmax ends, and the pointwise nodes from there to the second product.
    struct element probabilities;
    element_list weighing;
    struct map weighed; // The nodes on that way, views too, with their coordinates.
    bool weighs_by_more;
    // What is multiplied, in which type, and what each product is then to be scaled by.
    struct ir_node *factors[FACTORS];
    enum dtype dtype;
    bool takes_codes;
    double scales[2];
    const struct ir_node *kept; // A part that keeps f32, or NULL.
};

static inline struct element under_views(struct element element) {
    while (element.node->op == OP_VIEW && !element.node->access.guards->count && index_list_size(element.at) < 100)
        element =
            (struct element){element.node->operands[0], index_list_at(element.node->access.coordinates, element.at)};
    return element;
}

static inline struct element operand_of(struct element element, int position) {
    return under_views((struct element){element.node->operands[position], element.at});
}

// The coordinates of one operand of a product's element, short of the axis summed over.
static inline const struct index_list *factor_coordinates(struct element product, int side) {
    int batch = (int)product.node->contract.batch, own = product.node->operands[side]->type->shape->count - batch - 1;
    return index_list_join(index_list_slice(product.at, 0, batch),
                           index_list_slice(product.at, side ? product.at->count - own : batch, own));
}

// Reads back from `second`, a product that may be the one with the values. Returns NULL if it is, else why the match
// stopped; "" if it is nothing like attention.
const char *match_attention(struct finder *finder, const struct ir_node *second, struct match *match);

#endif
