// Loading artifacts with no device: the container, the plan's validation, and expressions.
#include "fixture.h"

#include "runtime/plan.h"

#include <string.h>

static stair_status load(const struct fixture *fixture, size_t size) {
    stair_model *model = NULL;
    stair_status status = stair_model_load_bytes(NULL, fixture->bytes, size, &model);
    assert_true((status == STAIR_OK) == (model != NULL));
    stair_model_destroy(model);
    return status;
}

static void describes_a_model_without_a_device(void **state) {
    (void)state;
    struct fixture fixture;
    stair_model *model = NULL;
    stair_executor *executor = NULL;
    char *json = NULL;
    fixture_read(&fixture, "steps");
    assert_ok(fixture_load(&fixture, NULL, 0, &model));
    fixture_release(&fixture);
    assert_int_equal(stair_model_input_count(model), 2);
    assert_int_equal(stair_model_find_input(model, "y"), 1);
    assert_int_equal(stair_model_find_input(model, "out"), -1);
    assert_null(stair_model_output(model, 1));
    assert_string_equal(stair_tensor_name(stair_model_output(model, 0)), "out");
    assert_int_equal(stair_tensor_shape(stair_model_output(model, 0))[0], -1);
    assert_ok(stair_model_describe(model, &json));
    assert_non_null(strstr(json, "{\"name\": \"out\", \"dtype\": \"f32\", \"shape\": [\"n + 1\"]}"));
    // At n = 128: one sum, three in the loop, the branch, the last sum and the fill.
    assert_non_null(strstr(json, "\"launches\": 7, \"workspace_bytes\": 1024, \"weight_bytes\": 16384"));
    assert_non_null(strstr(json, "\"sources\": [\"first \\\"sum\\\"\"]"));
    assert_fails(stair_executor_create(model, &executor), STAIR_ERROR_ARGUMENT, "not loaded onto a device");
    stair_string_destroy(json);
    stair_model_destroy(model);
}

static void refuses_every_truncation_and_every_altered_byte(void **state) {
    (void)state;
    struct fixture fixture;
    fixture_read(&fixture, "steps");
    fixture_pack(&fixture);
    assert_ok(load(&fixture, fixture.size));
    assert_fails(load(&fixture, 0), STAIR_ERROR_ARTIFACT, "empty");
    for (size_t i = 0; i < fixture.size; i++) {
        if (i > 0)
            assert_fails(load(&fixture, i), STAIR_ERROR_ARTIFACT, "truncated");
        fixture.bytes[i] ^= 1U << i % 8;
        assert_fails(load(&fixture, fixture.size), STAIR_ERROR_ARTIFACT, "artifact");
        fixture.bytes[i] ^= 1U << i % 8;
    }
    fixture_release(&fixture);
}

static void refuses_what_a_newer_stair_made(void **state) {
    (void)state;
    struct fixture fixture;
    fixture_read(&fixture, "steps");
    fixture_pack(&fixture);
    fixture.bytes[8] = CONTAINER_VERSION + 1;
    assert_fails(load(&fixture, fixture.size), STAIR_ERROR_ARTIFACT, "from a newer Stair");
    fixture.features = "clusters state";
    fixture_pack(&fixture);
    assert_fails(load(&fixture, fixture.size), STAIR_ERROR_ARTIFACT, "features of a newer Stair (clusters state)");
    fixture_release(&fixture);
}

static void stores_equal_blobs_once_and_aligned(void **state) {
    (void)state;
    struct arena arena = {0};
    struct output_file output;
    struct error error = {0};
    struct container_writer *writer = container_writer_create(&arena, &output, &error);
    assert_true(output_open(&output, "/dev/null", &error));
    assert_int_equal(container_add(writer, "abc", 3)->offset, 0);
    assert_int_equal(container_add(writer, "abd", 3)->offset, CONTAINER_ALIGNMENT);
    assert_int_equal(container_add(writer, "abc", 3)->offset, 0);
    assert_int_equal(output.size, CONTAINER_ALIGNMENT + 3);
    output_discard(&output);
    arena_release(&arena);
}

#define REFUSES(name, change, message)                                                                                 \
    do {                                                                                                               \
        struct fixture fixture;                                                                                        \
        stair_model *model = NULL;                                                                                     \
        fixture_read(&fixture, name);                                                                                  \
        fixture_pack(&fixture);                                                                                        \
        fixture.plan->change;                                                                                          \
        assert_fails(fixture_load(&fixture, NULL, 0, &model), STAIR_ERROR_ARTIFACT, message);                          \
        fixture_release(&fixture);                                                                                     \
    } while (0)

static void refuses_each_kind_of_invalid_plan(void **state) {
    (void)state;
    REFUSES("steps", n_variants = 0, "no architecture");
    REFUSES("steps", expressions[0]->op = 99, "unknown op");
    REFUSES("steps", expressions[5]->value = -1, "missing symbol");
    REFUSES("steps", expressions[6]->right = 6, "uses a later one");
    REFUSES("steps", symbols[0]->kind = 5, "symbol has an unknown kind");
    REFUSES("steps", symbols[0]->axis = 1, "missing axis");
    REFUSES("steps", symbols[0]->typical = 5000, "out of order");
    REFUSES("steps", inputs[0]->dtype = 8, "unknown element type");
    REFUSES("steps", outputs[0]->shape[0] = 20, "missing expression");
    REFUSES("steps", weights[0]->bytes = UINT64_MAX, "outside the file");
    REFUSES("steps", variants[0]->capability = 0, "capability");
    REFUSES("steps", variants[0]->buffers[0]->kind = 9, "buffer has an unknown kind");
    REFUSES("steps", variants[0]->buffers[3]->index = 1, "missing tensor");
    REFUSES("steps", variants[0]->kernels[0]->block[1] = 17, "block size");
    REFUSES("steps", variants[0]->kernels[0]->shared_bytes = UINT32_MAX, "shared memory");
    REFUSES("steps", variants[0]->steps[0]->kind = 77, "step has an unknown kind");
    REFUSES("steps", variants[0]->steps[0]->body_steps = 1, "does not take");
    REFUSES("steps", variants[0]->steps[1]->kernel = 1, "missing kernel");
    REFUSES("steps", variants[0]->steps[1]->n_grid = 2, "three axes");
    REFUSES("steps", variants[0]->steps[1]->arguments[0]->buffer = 7, "missing buffer");
    REFUSES("steps", variants[0]->steps[1]->arguments[0]->kind = 3, "argument has an unknown kind");
    REFUSES("steps", variants[0]->steps[2]->symbol = 0, "no counter");
    REFUSES("steps", variants[0]->steps[2]->body_steps = 2, "runs past");
    REFUSES("steps", variants[0]->steps[6]->n_arguments = 1, "two pointers");
    REFUSES("steps", variants[0]->steps[6]->arguments[0]->kind = PLAN__ARGUMENT__KIND__INTEGER, "only pointers");
    REFUSES("steps", variants[0]->steps[8]->pattern_bytes = 0, "1, 2 or 4");
    REFUSES("box", variants[0]->steps[0]->arguments[1]->tensor_map = NULL, "rank is impossible");
    REFUSES("box", variants[0]->steps[0]->arguments[1]->tensor_map->n_box = 1, "differ in length");
}

#define STATES(...)                                                                                                    \
    states = (Plan__State *[]) {                                                                                       \
        &(Plan__State){PROTOBUF_C_MESSAGE_INIT(&plan__state__descriptor), __VA_ARGS__}                                 \
    }

static void refuses_invalid_states_measures_and_listings(void **state) {
    (void)state;
    REFUSES("steps", STATES(1, 8); fixture.plan->n_states = 1, "cannot grow");
    REFUSES("steps", STATES(0, -8); fixture.plan->n_states = 1, "cannot grow");
    REFUSES("steps", STATES(0, 0); fixture.plan->n_states = 1;
            fixture.plan->inputs[1]->dtype = STAIR_I32, "differ in type");
    REFUSES("steps", STATES(0, 0); fixture.plan->n_states = 1; fixture.plan->n_outputs = 0, "no input or no output");
    REFUSES("steps", outputs[0]->bounds = (uint32_t[]){20};
            fixture.plan->outputs[0]->n_bounds = 1, "missing expression");
    REFUSES("steps", outputs[0]->bounds = ((uint32_t[]){5, 5});
            fixture.plan->outputs[0]->n_bounds = 2, "bounds do not fit");
    REFUSES("steps", variants[0]->steps[2]->ends_early = true, "no symbol for its trips");
    REFUSES("steps", variants[0]->steps[2]->again = 20, "missing expression");
    REFUSES("steps", variants[0]->steps[8]->kind = PLAN__STEP__KIND__MEASURE, "a measured symbol");
    REFUSES("steps", listing = &((Plan__Blob){PROTOBUF_C_MESSAGE_INIT(&plan__blob__descriptor), 1, UINT64_MAX}),
            "outside the file");
}

static int64_t evaluate(Plan__Expression__Op op, int64_t left, int64_t right) {
    Plan__Expression first = {.value = left}, second = {.value = right}, third = {.op = op, .right = 1};
    Plan__Expression *expressions[] = {&first, &second, &third};
    int64_t results[3];
    plan_evaluate(
        &(struct plan_values){&(Plan__Plan){.n_expressions = 3, .expressions = expressions}, NULL, results, 9});
    return results[2];
}

static void evaluates_as_python_does(void **state) {
    (void)state;
    assert_int_equal(evaluate(PLAN__EXPRESSION__OP__DIVIDE, -7, 2), -4);
    assert_int_equal(evaluate(PLAN__EXPRESSION__OP__DIVIDE, -8, 2), -4);
    assert_int_equal(evaluate(PLAN__EXPRESSION__OP__MODULO, -7, 3), 2);
    assert_int_equal(evaluate(PLAN__EXPRESSION__OP__MINIMUM, -7, 3), -7);
    assert_int_equal(evaluate(PLAN__EXPRESSION__OP__MAXIMUM, -7, 3), 3);
    assert_int_equal(evaluate(PLAN__EXPRESSION__OP__MULTIPROCESSORS, 0, 0), 9);
    assert_int_equal(evaluate(PLAN__EXPRESSION__OP__DIVIDE, 1, 0), PLAN_UNDEFINED);
    assert_int_equal(evaluate(PLAN__EXPRESSION__OP__MODULO, 1, 0), PLAN_UNDEFINED);
    assert_int_equal(evaluate(PLAN__EXPRESSION__OP__ADD, INT64_MAX, 2), PLAN_UNDEFINED);
    assert_int_equal(evaluate(PLAN__EXPRESSION__OP__MULTIPLY, INT64_MAX / 2, 3), PLAN_UNDEFINED);
    assert_int_equal(evaluate(PLAN__EXPRESSION__OP__MAXIMUM, PLAN_UNDEFINED, 3), PLAN_UNDEFINED);
}

static void takes_null_everywhere(void **state) {
    (void)state;
    stair_model *model = NULL;
    stair_device *device = NULL;
    stair_executor_destroy(NULL);
    stair_model_destroy(NULL);
    stair_device_destroy(NULL);
    stair_string_destroy(NULL);
    assert_fails(stair_model_load(NULL, NULL, &model), STAIR_ERROR_ARGUMENT, "NULL");
    assert_fails(stair_model_load(NULL, "/no/such.stair", &model), STAIR_ERROR_FILE, "'/no/such.stair'");
    assert_fails(stair_executor_run(NULL), STAIR_ERROR_ARGUMENT, "stair_executor_run");
    assert_fails(stair_device_create("cuda:x", 0, &device), STAIR_ERROR_ARGUMENT, "unknown device 'cuda:x'");
    assert_null(stair_tensor_name(stair_model_input(NULL, 0)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(describes_a_model_without_a_device),
        cmocka_unit_test(refuses_every_truncation_and_every_altered_byte),
        cmocka_unit_test(refuses_what_a_newer_stair_made),
        cmocka_unit_test(stores_equal_blobs_once_and_aligned),
        cmocka_unit_test(refuses_each_kind_of_invalid_plan),
        cmocka_unit_test(refuses_invalid_states_measures_and_listings),
        cmocka_unit_test(evaluates_as_python_does),
        cmocka_unit_test(takes_null_everywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
