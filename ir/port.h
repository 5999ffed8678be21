// The model's inputs and outputs as its caller sees them.
#ifndef STAIR_IR_PORT_H
#define STAIR_IR_PORT_H

#include "ir/ir.h"

// Each takes an `input`, an `output` or a `result`.
static inline const struct ir_type *ir_port_storage(const struct ir_node *port) {
    return port->op == OP_OUTPUT ? port->operands[0]->type : port->type;
}

static inline enum dtype ir_port_dtype(const struct ir_node *port) {
    return port->port.element ? (enum dtype)port->port.element : ir_port_storage(port)->dtype;
}

static inline const struct index_list *ir_port_shape(const struct ir_node *port) {
    return port->port.element ? port->port.shape : ir_port_storage(port)->shape;
}

#endif
