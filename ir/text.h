// The text form of the IR. Every module prints and parses back to the same text.
#ifndef STAIR_IR_TEXT_H
#define STAIR_IR_TEXT_H

#include "ir/ir.h"
#include "support/error.h"
#include "support/text.h"

void ir_print_module(struct text *text, const struct ir_module *module);
// Prints a kernel without its name or source locations: equal text means an interchangeable kernel.
void ir_print_kernel_key(struct text *text, const struct ir_function *kernel);
void ir_print_type(struct text *text, const struct ir_type *type);
void ir_print_index(struct text *text, const struct index *index);
void ir_print_indices(struct text *text, const struct index_list *list);

// Whether the bytes begin as IR text does.
bool ir_is_text(const void *bytes, size_t length);
// Parses and verifies a module. `file` is for messages. Returns NULL on failure.
struct ir_module *ir_parse(struct ir_context *context, const char *file, const char *bytes, size_t length,
                           struct error *error);

#endif
