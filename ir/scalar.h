// What each pointwise op computes, on the host.
#ifndef STAIR_IR_SCALAR_H
#define STAIR_IR_SCALAR_H

#include "ir/ir.h"

// Applies a pointwise op to operands of type `from` (a select's condition aside), for a result of type `to`.
union scalar ir_scalar_apply(enum ir_op op, enum dtype from, enum dtype to, const union scalar *operands);
// The value that add, mul, min or max leaves every other unchanged by.
union scalar ir_scalar_identity(enum ir_op combine, enum dtype dtype);

#endif
