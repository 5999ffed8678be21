// What is known of a model's node beyond its name, which is the `location` of the nodes made from it. A location
// survives every rewrite, so no pass has to carry these facts along. Graph text prints them with it.
#ifndef STAIR_IR_ORIGIN_H
#define STAIR_IR_ORIGIN_H

#include "ir/ir.h"

struct ir_origin {
    const char *path; // The module that holds it, such as encoder.block.0.wo, or NULL.
    bool keeps_f32;   // It is not narrowed under a lower precision, and is widened in a 16-bit model.
};

// All zero for a location that is NULL or has no facts.
struct ir_origin ir_origin(const struct ir_context *context, const char *location);
// These do nothing with a NULL location. The first path given holds; one that is empty or over 400 bytes is none.
void ir_origin_set_path(struct ir_context *context, const char *location, const char *path);
void ir_origin_keep_f32(struct ir_context *context, const char *location);

static inline bool ir_keeps_f32(const struct ir_context *context, const struct ir_node *node) {
    return ir_origin(context, node->location).keeps_f32;
}

// Whether a shell pattern matches a location, its path, or a module that holds that path.
bool ir_origin_matches(const struct ir_context *context, const char *location, const char *pattern);

#endif
