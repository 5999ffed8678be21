// Facts about `external` and `launch_external`, which run a kernel that Stair did not write.
#ifndef STAIR_IR_EXTERNAL_H
#define STAIR_IR_EXTERNAL_H

#include "ir/ir.h"
#include "support/error.h"

// Places in `geometry`, which starts with the grid.
enum { EXTERNAL_BLOCK = 3, EXTERNAL_SHARED = 6, EXTERNAL_GEOMETRY_COUNT };
enum { EXTERNAL_MOST_THREADS = 1024, EXTERNAL_MOST_DEPTH = 64, EXTERNAL_MOST_SHARED = 227 << 10 };

struct external_parameter {
    enum { EXTERNAL_IN, EXTERNAL_OUT, EXTERNAL_SCALAR } role;
    enum dtype dtype; // Of a scalar; DTYPE_NONE if its word is unknown.
};

typedef VECTOR(struct external_parameter) external_parameters;

external_parameters ir_external_parameters(struct arena *arena, const struct ir_node *node);
// The bytes of one of `files`, which last as long as the context; or NULL.
const void *ir_external_map(struct ir_context *context, const char *path, int64_t *size, struct error *error);
// Whether two launches can share a loaded kernel.
bool ir_is_same_external(const struct ir_node *a, const struct ir_node *b);
// One `launch_external` for each distinct kernel of a module's host function.
ir_nodes ir_external_kernels(struct arena *arena, const struct ir_module *module);

#endif
