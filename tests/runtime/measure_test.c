// What a caller sees of a model whose data decides a size: bounds, results, refusals and failures.
#include "fixture.h"
#include "spy.h"

#include <stair/compiler.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LENGTH = 6, UNTOUCHED = 99 };

struct prefix {
    stair_model *model;
    stair_executor *executor;
    float x[LENGTH], y[LENGTH];
    int64_t count;
};

static int load(void **state) {
    static struct prefix prefix = {.x = {1, 2, 3, 4, 5, 6}};
    char path[] = "/tmp/stair_measure_XXXXXX";
    stair_compiler *compiler = NULL;
    stair_device *device = NULL;
    close(mkstemp(path));
    bool failed = stair_compiler_create(&compiler) || stair_compiler_set_arch(compiler, "sm_80") ||
                  stair_compiler_compile(compiler, INPUTS "/prefix.sir", path) ||
                  stair_device_create("emu", 0, &device) || stair_model_load(device, path, &prefix.model);
    stair_compiler_destroy(compiler);
    stair_device_destroy(device);
    *state = &prefix;
    return remove(path) || failed;
}

static int unload(void **state) {
    stair_model_destroy(((struct prefix *)*state)->model);
    return spy.held_resources;
}

static int start(void **state) {
    struct prefix *prefix = *state;
    const int64_t shape[] = {LENGTH};
    return stair_executor_create(prefix->model, &prefix->executor) ||
           stair_executor_set_input(prefix->executor, 0, STAIR_F32, 1, shape, prefix->x, STAIR_HOST) ||
           stair_executor_set_input(prefix->executor, 1, STAIR_I64, 0, NULL, &prefix->count, STAIR_HOST) ||
           stair_executor_set_output(prefix->executor, 0, prefix->y, sizeof prefix->y, STAIR_HOST);
}

static int stop(void **state) {
    stair_executor_destroy(((struct prefix *)*state)->executor);
    return spy.entered_contexts;
}

static stair_status run(struct prefix *prefix, int64_t count) {
    for (int i = 0; i < LENGTH; i++)
        prefix->y[i] = UNTOUCHED;
    prefix->count = count;
    return stair_executor_run(prefix->executor);
}

static void assert_result(struct prefix *prefix, int64_t count) {
    const int64_t *shape = NULL;
    size_t bytes = 0;
    assert_ok(stair_executor_result_shape(prefix->executor, 0, &shape, &bytes));
    assert_true(shape[0] == count && bytes == (size_t)count * sizeof(float));
    for (int i = 0; i < LENGTH; i++)
        assert_true(prefix->y[i] == (i < count ? -prefix->x[i] : UNTOUCHED));
}

static void the_bound_follows_the_shapes_and_the_result_the_data(void **state) {
    struct prefix *prefix = *state;
    assert_fails(stair_executor_result_shape(prefix->executor, 0, NULL, NULL), STAIR_ERROR_ARGUMENT, "run the model");
    static const int64_t counts[] = {2, LENGTH, 0, 3};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const int64_t *bound = NULL;
        assert_ok(stair_executor_output_shape(prefix->executor, 0, &bound, NULL));
        assert_int_equal(bound[0], LENGTH);
        int allocations = spy.allocations;
        assert_ok(run(prefix, counts[i]));
        assert_result(prefix, counts[i]);
        assert_true(i == 0 || spy.allocations == allocations);
    }
}

static void a_size_out_of_range_is_refused_and_leaves_no_result(void **state) {
    struct prefix *prefix = *state;
    assert_ok(run(prefix, 1));
    assert_fails(run(prefix, LENGTH + 1), STAIR_ERROR_INPUT, "the data makes 'kept' 7, which must be in 0..6");
    assert_fails(run(prefix, -1), STAIR_ERROR_INPUT, "the data makes 'kept' -1");
    assert_fails(stair_executor_result_shape(prefix->executor, 0, NULL, NULL), STAIR_ERROR_ARGUMENT, "run the model");
    assert_ok(run(prefix, 4));
    assert_result(prefix, 4);
}

static void a_capture_is_refused(void **state) {
    struct prefix *prefix = *state;
    CUcontext context = NULL;
    CUstream stream = NULL;
    CUgraph graph = NULL;
    assert_false(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent(context) ||
                 cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    assert_ok(stair_executor_set_stream(prefix->executor, stream));
    assert_false(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_fails(run(prefix, 1), STAIR_ERROR_ARGUMENT, "reads sizes or conditions back from the GPU");
    assert_false(cuStreamEndCapture(stream, &graph) || cuGraphDestroy(graph) || cuStreamDestroy(stream) ||
                 cuCtxPopCurrent(&context) || cuDevicePrimaryCtxRelease(0));
}

static void the_next_run_is_right_after_the_nth_driver_call_fails(void **state) {
    struct prefix *prefix = *state;
    int failures = 0;
    for (bool has_failed = true; has_failed; failures++) {
        spy.driver_countdown = failures + 1;
        spy.has_failed = false;
        stair_status status = run(prefix, 5);
        has_failed = spy.has_failed;
        spy.driver_countdown = 0;
        if (status == STAIR_OK)
            assert_result(prefix, 5);
        assert_ok(run(prefix, 2));
        assert_result(prefix, 2);
    }
    assert_in_range(failures, 8, 40);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_bound_follows_the_shapes_and_the_result_the_data),
        TEST(a_size_out_of_range_is_refused_and_leaves_no_result),
        TEST(a_capture_is_refused),
        TEST(the_next_run_is_right_after_the_nth_driver_call_fails),
    };
    return cmocka_run_group_tests(tests, load, unload);
}
