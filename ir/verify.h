// The verifiers of the four levels.
#ifndef STAIR_IR_VERIFY_H
#define STAIR_IR_VERIFY_H

#include "ir/ir.h"
#include "support/error.h"

// Checks a module against the rules of its level. The message shows the offending node.
bool ir_verify(const struct ir_module *module, struct error *error);

#endif
