// Checks that the builder's folding keeps every value, by evaluating random graphs built with and without it.
#include "fixture.h"

#include "ir/builder.h"
#include "ir/evaluate.h"
#include "ir/verify.h"

#include <math.h>

enum { MOST_ELEMENTS = 4096 };

// The same node, as it is and as the builder folds it.
struct twins {
    struct ir_node *plain, *folded;
};

static struct twins make(struct ir_builder *builder, struct ir_node node, const struct twins *operands, int count) {
    struct ir_node *plain[3], *folded[3];
    for (int i = 0; i < count; i++) {
        plain[i] = operands[i].plain;
        folded[i] = operands[i].folded;
    }
    struct twins twins;
    node.operand_count = count;
    node.operands = plain;
    twins.plain = ir_append(builder, node);
    node.operands = folded;
    twins.folded = ir_emit(builder, node);
    return twins;
}

static void check_same(struct fixture *fixture, struct twins twins) {
    static int64_t plain[MOST_ELEMENTS], folded[MOST_ELEMENTS];
    struct error error = {0};
    enum dtype dtype = twins.plain->type->dtype;
    assert_ptr_equal(twins.plain->type, twins.folded->type);
    assert_true(ir_evaluate(&fixture->context, twins.plain, NULL, NULL, plain, &error));
    assert_true(ir_evaluate(&fixture->context, twins.folded, NULL, NULL, folded, &error));
    for (int64_t i = 0; i < index_list_product(twins.plain->type->shape)->constant; i++) {
        union scalar a = scalar_load(dtype, (char *)plain + i * dtype_size(dtype));
        union scalar b = scalar_load(dtype, (char *)folded + i * dtype_size(dtype));
        bool both_nan = dtype_is_float(dtype) && isnan(a.real) && isnan(b.real);
        CHECK(fixture, a.integer == b.integer || both_nan, "element %d of '%s'", (int)i, ir_ops[twins.plain->op].name);
    }
}

static const struct index_list *random_shape(struct fixture *fixture) {
    const struct index_list *shape = index_list_empty(fixture->pool);
    for (int rank = pick(fixture, 1, 3); rank > 0; rank--)
        shape = index_list_append(shape, index_constant(fixture->pool, pick(fixture, 1, 6)));
    return shape;
}

// Slices, pads, windows, flips and reshapes, mixed.
static struct twins random_view(struct fixture *fixture, struct ir_builder *builder, struct twins from) {
    const struct index_list *source = from.plain->type->shape, *shape = random_shape(fixture), *coordinates = source;
    const struct index_list *axes = index_identity(shape), *guards = index_list_empty(fixture->pool);
    for (int axis = 0; axis < source->count; axis++) {
        const struct index *coordinate = index_constant(fixture->pool, pick(fixture, -1, 1));
        for (int terms = pick(fixture, 1, 2); terms > 0; terms--) {
            const struct index *term = axes->items[pick(fixture, 0, shape->count - 1)];
            coordinate = index_add(coordinate, index_mul_by(term, pick(fixture, 0, 3) ? 1 : pick(fixture, -1, 2)));
        }
        coordinates = index_list_replace(coordinates, axis, coordinate);
    }
    if (!pick(fixture, 0, 2))
        coordinates = index_unflatten(index_flatten(axes, shape), source);
    guards = index_guard_inside(guards, coordinates, source);
    const struct ir_type *type = ir_tensor_type(&fixture->context, DTYPE_I32, shape);
    union scalar fill = {.integer = -pick(fixture, 0, 1)};
    return make(builder, (struct ir_node){OP_VIEW, .type = type, .access = {coordinates, guards, {fill}}}, &from, 1);
}

static void view_trial(struct fixture *fixture) {
    struct ir_module *module = ir_module_create(&fixture->context, IR_GRAPH);
    struct ir_builder builder = ir_build_main(module);
    const struct index_list *shape = random_shape(fixture);
    const struct index *position = index_add_by(index_flatten(index_identity(shape), shape), 1);
    const struct ir_type *type = ir_tensor_type(&fixture->context, DTYPE_I32, shape);
    struct twins value = make(&builder, (struct ir_node){OP_INDEX, .type = type, .index = position}, NULL, 0);
    // Views fold into an `index`, and into each other after anything else.
    if (fixture->seed % 4)
        value = make(&builder, (struct ir_node){OP_ABS, .type = type}, &value, 1);
    for (int step = 0; step < 4; step++) {
        value = random_view(fixture, &builder, value);
        check_same(fixture, value);
    }
    struct error error = {0};
    CHECK(fixture, ir_verify(module, &error), "%s", error.message);
}

static void views_compose(void **state) {
    (void)state;
    for_each_seed(1500, view_trial);
}

static const double awkward[] = {0, -0.0, 1, -1, 2, 0.1, 255, -129, 70000, 3e9, 1e-7, INFINITY, NAN};
static const enum dtype dtypes[] = {DTYPE_BOOL, DTYPE_U8,  DTYPE_I8,   DTYPE_I32, DTYPE_U32,
                                    DTYPE_I64,  DTYPE_F16, DTYPE_BF16, DTYPE_F32, DTYPE_F64};

static struct twins random_leaf(struct fixture *fixture, struct ir_builder *builder, enum dtype dtype) {
    const struct ir_type *type = ir_tensor_type(
        &fixture->context, dtype, index_list_of_numbers(fixture->pool, 1, (int64_t[]){COUNT_OF(awkward)}));
    char bytes[sizeof awkward];
    for (size_t i = 0; i < COUNT_OF(awkward); i++)
        scalar_store(dtype, bytes + i * dtype_size(dtype),
                     scalar_convert((union scalar){.real = awkward[i]}, DTYPE_F64, dtype));
    struct ir_node node = {OP_LITERAL, .type = type,
                           .data = ir_data(&fixture->context, bytes, COUNT_OF(awkward) * dtype_size(dtype))};
    if (pick(fixture, 0, 1))
        node = (struct ir_node){OP_CONSTANT, .type = type,
                                .value = scalar_load(dtype, bytes + pick(fixture, 0, 4) * dtype_size(dtype))};
    return make(builder, node, NULL, 0);
}

static void scalar_trial(struct fixture *fixture) {
    static const enum ir_op on_floats[] = {OP_ADD, OP_SUB, OP_MUL, OP_DIV}, on_bools[] = {OP_AND, OP_OR, OP_XOR};
    static const enum ir_op on_integers[] = {OP_ADD, OP_SUB, OP_MUL, OP_AND, OP_OR, OP_XOR, OP_SHL, OP_SHR};
    struct ir_builder builder = ir_build_main(ir_module_create(&fixture->context, IR_GRAPH));
    enum dtype dtype = PICK_FROM(fixture, dtypes);
    struct twins operands[3];
    for (int i = 0; i < 3; i++)
        operands[i] = random_leaf(fixture, &builder, i ? dtype : DTYPE_BOOL);
    const struct ir_type *type = operands[1].plain->type;
    enum ir_op op = dtype == DTYPE_BOOL     ? PICK_FROM(fixture, on_bools)
                    : dtype_is_float(dtype) ? PICK_FROM(fixture, on_floats)
                                            : PICK_FROM(fixture, on_integers);
    check_same(fixture, make(&builder, (struct ir_node){op, .type = type}, operands + 1, 2));
    check_same(fixture, make(&builder, (struct ir_node){OP_SELECT, .type = type}, operands, 3));
    const struct ir_type *middle = ir_with_dtype(&fixture->context, type, PICK_FROM(fixture, dtypes));
    struct twins there = make(&builder, (struct ir_node){OP_CAST, .type = middle}, operands + 1, 1);
    check_same(fixture, make(&builder, (struct ir_node){OP_CAST, .type = type}, &there, 1));
}

static void scalar_rules_keep_every_bit(void **state) {
    (void)state;
    for_each_seed(4000, scalar_trial);
}

static void lower_levels_trial(struct fixture *fixture) {
    struct ir_context *context = &fixture->context;
    struct ir_module *module = ir_module_create(context, IR_THREAD);
    struct ir_function *kernel = NULL;
    struct ir_builder builder = ir_build_kernel(module, "kernel", &kernel);
    struct ir_node *pair = ir_real(&builder, ir_vector_type(context, DTYPE_F16, 2), 1);
    struct ir_node *word =
        ir_emit(&builder, (struct ir_node){OP_BITCAST, .type = ir_scalar_type(context, DTYPE_I32), IR_OPERANDS(pair)});
    assert_true(word->op == OP_BITCAST || (word->op == OP_CONSTANT && word->value.integer == 0x3c003c00));

    builder = ir_build_main(module);
    ir_open_region(&builder);
    struct ir_node argument = {OP_INDEX, .type = ir_scalar_type(context, DTYPE_I64)};
    assert_int_equal(ir_emit(&builder, argument)->op, OP_INDEX);
}

static void vectors_keep_their_lanes_and_the_host_its_indices(void **state) {
    (void)state;
    for_each_seed(1, lower_levels_trial);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_compose),
        cmocka_unit_test(scalar_rules_keep_every_bit),
        cmocka_unit_test(vectors_keep_their_lanes_and_the_host_its_indices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
