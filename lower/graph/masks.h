// Finds the formulas behind the constants in an attention mask, so that a kernel can compute them and reason about
// them.
#ifndef STAIR_LOWER_GRAPH_MASKS_H
#define STAIR_LOWER_GRAPH_MASKS_H

#include "ir/builder.h"

struct mask_reader {
    struct ir_copier *copier;
    const unsigned char *flags; // tensor_flags of the module being copied.
    struct map done;
};

// The copy of a tensor, in which a stored triangle is a `holds`, and a gather by evenly spaced constants is a view.
struct ir_node *mask_as_formula(struct mask_reader *reader, const struct ir_node *mask);
// Whether that copy follows from coordinates alone, and loads nothing.
bool mask_is_formula(struct mask_reader *reader, const struct ir_node *mask);

#endif
