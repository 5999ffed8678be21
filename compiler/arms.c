// Translates an arm's ranges into the terms of a plan.
#include "compiler/arms.h"

#include "ir/text.h"

#include <inttypes.h>

const struct index_list *arm_enter(struct plan_builder *plan, const struct ir_node *arm) {
    const struct index_list *guards = arm->arm.guards;
    for (int i = 0; i < arm->arm.symbols->count; i++) {
        const struct index *symbol = arm->arm.symbols->items[i], *value = arm->arm.values->items[i];
        guards = index_guard(guards, index_add_by(symbol, -value->low));
        guards = index_guard(guards, index_add_by(index_mul_by(symbol, -1), value->high));
        // A run evaluates every arm's expressions, and they are sure to be defined only within the arm's ranges.
        if (!index_is_constant(value))
            plan_define_symbol(plan, value, plan_add_index(plan, symbol), true);
    }
    return guards;
}

uint32_t arm_take_turn(struct plan_builder *plan, uint32_t condition, uint32_t *is_open) {
    uint32_t zero = plan_add_constant(plan, 0), minus_one = plan_add_constant(plan, -1);
    // -1 where the condition fails, else 0.
    uint32_t sign = plan_add_operation(plan, PLAN__EXPRESSION__OP__MINIMUM, condition, zero);
    sign = plan_add_operation(plan, PLAN__EXPRESSION__OP__MAXIMUM, sign, minus_one);
    uint32_t holds = plan_add_operation(plan, PLAN__EXPRESSION__OP__ADD, sign, plan_add_constant(plan, 1));
    uint32_t fails = plan_add_operation(plan, PLAN__EXPRESSION__OP__MULTIPLY, sign, minus_one);
    uint32_t runs = plan_add_operation(plan, PLAN__EXPRESSION__OP__MULTIPLY, *is_open, holds);
    *is_open = plan_add_operation(plan, PLAN__EXPRESSION__OP__MULTIPLY, *is_open, fails);
    return runs;
}

char *arm_describe(struct arena *arena, const struct ir_node *arm) {
    struct text text = {arena};
    for (int i = 0; i < arm->arm.symbols->count; i++) {
        const struct index *symbol = arm->arm.symbols->items[i], *value = arm->arm.values->items[i];
        if (value->low == symbol->low && value->high == symbol->high)
            continue;
        text_format(&text, "%s%s = %" PRId64, text.length ? ", " : "", index_as_atom(symbol)->name, value->low);
        if (value->high > value->low)
            text_format(&text, "..%" PRId64, value->high);
    }
    for (int i = 0; i < arm->arm.guards->count; i++) {
        const struct index *guard = arm->arm.guards->items[i];
        text_put(&text, text.length ? ", " : "");
        ir_print_index(&text, index_add_by(index_mul_by(guard, -1), guard->constant));
        text_format(&text, " <= %" PRId64, guard->constant);
    }
    return arena_string(arena, text.length ? text_string(&text) : "any other shape");
}
