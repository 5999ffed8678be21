// The ONNX importer.
#ifndef STAIR_FRONTEND_ONNX_H
#define STAIR_FRONTEND_ONNX_H

#include "frontend/options.h"
#include "ir/ir.h"
#include "support/error.h"
#include "support/text.h"

// Reads a model file to a graph-level module, or returns NULL with a message that names the file. Large tensors stay in
// their files, as `source` nodes. A file that is not ONNX gets a message that says what it seems to be.
struct ir_module *onnx_import(struct ir_context *context, const char *path, const struct import_options *options,
                              struct error *error);
// The same from memory. Every tensor is copied, and external data is refused. `name` is for messages.
struct ir_module *onnx_import_bytes(struct ir_context *context, const char *name, const void *bytes, size_t length,
                                    const struct import_options *options, struct error *error);

// Writes the table of supported operators, in Markdown.
void onnx_print_operators(struct text *text);

#endif
