// The files that `source` nodes read, each mapped once for the life of a context.
#ifndef STAIR_IR_SOURCE_H
#define STAIR_IR_SOURCE_H

#include "ir/ir.h"
#include "support/error.h"

// Returns `length` bytes at `offset` in a file, or NULL if it cannot be read or is too short.
const void *ir_source_map(struct ir_context *context, const char *file, int64_t offset, int64_t length,
                          struct error *error);
// Lets the system drop the pages of a range that ir_source_map gave. They can still be read.
void ir_source_done(const struct ir_context *context, const void *bytes, int64_t length);
// The path of each file that has been mapped, counting from 0; NULL after the last.
const char *ir_source_path(const struct ir_context *context, int index);
// What a `source` node records, so that text whose file has since changed is refused.
int64_t ir_source_hash(const void *bytes, int64_t length);
void ir_sources_release(struct ir_context *context);

#endif
