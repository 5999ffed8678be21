// Eight threads run one model, each on its own executor.
#include "fixture.h"

#include <pthread.h>
#include <string.h>

enum { THREADS = 8, RUNS = 20 };

struct worker {
    pthread_t thread;
    const stair_model *model;
    int number, right;
    struct steps_data data;
};

// Each run follows a failure whose message only this thread could have caused.
static bool run_once(struct worker *worker, stair_executor *executor, int run) {
    char expected[] = "n = 400?";
    expected[7] = (char)('1' + worker->number);
    steps_fill(&worker->data, 4001 + worker->number, run);
    if (steps_run(executor, &worker->data) != STAIR_ERROR_INPUT || !strstr(stair_last_error(), expected))
        return false;
    steps_fill(&worker->data, (worker->number * 37 + run * 53) % 300, worker->number + run);
    return steps_run(executor, &worker->data) == STAIR_OK && steps_is_right(&worker->data);
}

static void *work(void *argument) {
    struct worker *worker = argument;
    stair_executor *executor = NULL;
    if (stair_executor_create(worker->model, &executor) == STAIR_OK)
        for (int run = 0; run < RUNS; run++)
            worker->right += run_once(worker, executor, run);
    stair_executor_destroy(executor);
    return NULL;
}

static void threads_share_a_model(void **state) {
    (void)state;
    static struct worker workers[THREADS];
    struct fixture fixture;
    stair_model *model = NULL;
    fixture_read(&fixture, "steps");
    assert_ok(fixture_load(&fixture, "emu", 0, &model));
    for (int i = 0; i < THREADS; i++) {
        workers[i].model = model;
        workers[i].number = i;
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(workers[i].thread, NULL), 0);
    stair_model_destroy(model);
    fixture_release(&fixture);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(workers[i].right, RUNS);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_share_a_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
