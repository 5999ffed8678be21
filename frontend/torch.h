// The importer of the programs that torch.export.save writes (.pt2).
#ifndef STAIR_FRONTEND_TORCH_H
#define STAIR_FRONTEND_TORCH_H

#include "frontend/options.h"
#include "ir/ir.h"
#include "support/error.h"
#include "support/text.h"

// Whether a file starts as a zip archive does. This importer then reads it, or says what else it seems to be.
bool torch_is_archive(const void *bytes, size_t length);
// Reads a regular file to a graph-level module, or returns NULL with a message that names the file. Large tensors stay
// in the file, as `source` nodes.
struct ir_module *torch_import(struct ir_context *context, const char *path, const struct import_options *options,
                               struct error *error);
// The same from memory. Every tensor is copied. `name` is for messages.
struct ir_module *torch_import_bytes(struct ir_context *context, const char *name, const void *bytes, size_t length,
                                     const struct import_options *options, struct error *error);

// Writes the table of supported operators, in Markdown.
void torch_print_operators(struct text *text);

#endif
