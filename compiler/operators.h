// Reads the files that define custom operators.
#ifndef STAIR_COMPILER_OPERATORS_H
#define STAIR_COMPILER_OPERATORS_H

#include "compiler/json_file.h"
#include "frontend/custom.h"

// Completes a definition that has its name and path. The file is IR text or a launch description; its content decides.
// The caller closes `file`, after running out of memory too.
bool operator_read(struct custom_operator *definition, struct ir_context *context, struct json_file *file,
                   struct error *error);

#endif
