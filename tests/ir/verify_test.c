// Checks the verifier's rules that no text can break, by damaging a parsed module as a faulty pass might.
#include "fixture.h"

#include "ir/builder.h"
#include "ir/verify.h"

#include <string.h>

static const char intact[] = "stair.ir 1 level loop target sm_80 {shared_bytes = 1} symbol n = 1..8\n"
                             "kernel k(%y: buffer<f16, [n]>) {\n"
                             "  parallel (i0 < n) {\n"
                             "    %c = constant : f16\n"
                             "    %sum = fold : f16 { yield %c }\n"
                             "    store %y, %sum {coordinates = [i0]}\n"
                             "  }\n"
                             "}\n"
                             "main {}\n";

struct parts {
    struct ir_module *module;
    struct ir_context *context;
    struct index_pool *pool;
    struct ir_node *parallel, *constant, *fold, *store;
    const struct index *n;
};

static void store_at(struct parts *parts, const struct index *coordinate) {
    parts->store->access.coordinates = index_list_of(parts->pool, 1, &coordinate);
}

static void retype_parameter(struct parts *parts, struct ir_type type) {
    parts->store->operands[0]->type = ir_type(parts->context, type);
}

// Returns the message that a damage should cause, or NULL after the last.
static const char *damage(struct parts *parts, int which) {
    const struct index *large = parts->n;
    const struct index_list *shape = parts->store->operands[0]->type->shape;
    struct ir_builder builder = ir_build_main(parts->module);
    switch (which) {
    case 0: parts->store->operands[1] = NULL; return "operand 1 is not in scope";
    case 1: parts->fold->body->results.items[0] = NULL; return "its body's result 0 is missing";
    case 2: parts->parallel->body->nodes.items[1] = parts->constant; return "the node stands twice";
    case 3: parts->constant->value.real = 0.1; return "value is not a value of f16";
    case 4: parts->parallel->variables = shape; return "n is not a variable";
    case 5: store_at(parts, index_variable(0, index_constant(parts->pool, 1))); return "i0 < 1 is not in scope";
    case 6: store_at(parts, index_axis(0, parts->n)); return "d0 < n is not an axis here";
    case 7: store_at(parts, index_symbol(parts->pool, "n", 0, 8, 8)); return "the module has no symbol n of this range";
    case 8: parts->module->symbols.items[0] = index_add_by(parts->n, 1); return "n + 1 is not a symbol";
    case 9: parts->module->symbols.items[0] = index_symbol(parts->pool, "n", 1, 8, 9); return "minimum <= typical";
    case 10: VECTOR_PUSH(builder.arena, &parts->module->symbols, parts->n); return "two symbols are named n";
    case 11: parts->module->kernels.items[0]->name = "a-b"; return "a kernel's name must be a C identifier";
    case 12: ir_parameter(&builder, parts->constant->type); return "main has no parameters";
    case 13: index_mul_by(index_mul_by(parts->n, INT64_MAX), 2); return "too large for 64 bits";
    case 14:
        parts->constant->type = ir_with_pending(parts->context, parts->constant->type, true);
        return "only a tile can be pending";
    case 15:
        parts->constant->type = ir_with_constant(parts->context, parts->constant->type, true);
        return "only a buffer can be constant";
    case 16: parts->constant->type = ir_scalar_type(parts->context, DTYPE_NONE); return "the type has no element type";
    case 17:
        retype_parameter(parts, (struct ir_type){IR_BUFFER, DTYPE_F16, .shape = shape});
        return "the type has no strides";
    case 18:
        shape = index_list_of_numbers(parts->pool, INDEX_MAX_RANK + 1, (int64_t[INDEX_MAX_RANK + 1]){0});
        retype_parameter(parts, (struct ir_type){IR_BUFFER, DTYPE_F16, .shape = shape, .strides = shape});
        return "a rank of 25 is more than the most, 24";
    case 19:
        for (int i = 0; i < 20; i++)
            large = index_mod(index_mul(large, parts->n), index_add_by(index_mod_by(large, 97), 100));
        store_at(parts, large);
        return "an index has more than";
    default: return NULL;
    }
}

static void damage_is_caught(void **state) {
    (void)state;
    const char *message = "";
    for (int which = 0; message; which++) {
        struct ir_context context;
        struct error error = {0};
        ir_context_init(&context, NULL);
        struct parts parts = {ir_parse(&context, "intact", intact, strlen(intact), &error), &context, &context.indices};
        assert_non_null(parts.module);
        parts.n = parts.module->symbols.items[0];
        parts.parallel = parts.module->kernels.items[0]->body->nodes.items[0];
        parts.constant = parts.parallel->body->nodes.items[0];
        parts.fold = parts.parallel->body->nodes.items[1];
        parts.store = parts.parallel->body->nodes.items[2];
        message = damage(&parts, which);
        assert_int_equal(ir_verify(parts.module, &error), !message);
        if (message && !strstr(error.message, message))
            fail_msg("wanted '%s', not '%s'", message, error.message);
        ir_context_release(&context);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(damage_is_caught)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
