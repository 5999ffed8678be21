// The verifiers of the four levels.
#ifndef STAIR_IR_VERIFY_H
#define STAIR_IR_VERIFY_H

#include "ir/ir.h"
#include "support/error.h"

// The most scans and orders that one body of a loop kernel may hold.
enum { IR_MOST_ORDERED = 3 };

// Checks a module against the rules of its level. The message shows the offending node.
bool ir_verify(const struct ir_module *module, struct error *error);

// What a failed check is about. Either may be NULL.
struct ir_culprit {
    const struct ir_function *function;
    const struct ir_node *node;
};

// The same, for a caller that can say where the culprit came from.
bool ir_verify_and_blame(const struct ir_module *module, struct ir_culprit *culprit, struct error *error);

#endif
