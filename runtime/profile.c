// Counts and times the kernels of a run.
#include "runtime/profile.h"

#include "runtime/stopwatch.h"
#include "runtime/work.h"

#include <stdlib.h>

enum { FEWEST_RUNS = 20, USUAL_RUNS = 1000, LATENCY_NANOSECONDS = 2000 * 1000 * 1000 };

static size_t row_of(const Plan__Variant *variant, const Plan__Step *step) {
    return step->kind == PLAN__STEP__KIND__LAUNCH ? step->kernel : variant->n_kernels;
}

struct counter {
    struct profile *profile;
    const struct stair_executor *executor;
    // By row, then by buffer.
    bool *is_in_footprint;
};

static stair_status count_step(void *context, const Plan__Step *step) {
    const struct counter *counter = context;
    const Plan__Variant *variant = counter->executor->model->variant;
    const int64_t *values = counter->executor->values.expressions;
    if (step->kind == PLAN__STEP__KIND__REQUIRE)
        return STAIR_OK;
    struct profile_row *row = &counter->profile->rows[row_of(variant, step)];
    bool *is_in_footprint = counter->is_in_footprint + row_of(variant, step) * variant->n_buffers;
    bool is_launch = step->kind == PLAN__STEP__KIND__LAUNCH;
    row->launches++;
    work_add(&row->flops, step->flops ? values[step->flops] : 0);
    for (size_t i = 0; i < step->n_arguments; i++) {
        const Plan__Argument *argument = step->arguments[i];
        if (argument->kind == PLAN__ARGUMENT__KIND__INTEGER || (is_launch && !work_is_new_buffer(step, i)))
            continue;
        int64_t bytes = is_launch ? counter->executor->buffers[argument->buffer].bytes : values[step->value];
        work_add(&row->bytes, bytes);
        work_add(&row->footprint, is_in_footprint[argument->buffer] ? 0 : bytes);
        is_in_footprint[argument->buffer] = true;
    }
    return STAIR_OK;
}

static stair_status count_work(struct profile *profile, struct stair_executor *executor) {
    const Plan__Variant *variant = executor->model->variant;
    struct counter counter = {profile, executor, calloc(variant->n_kernels + 1, variant->n_buffers + 1)};
    profile->rows = calloc(variant->n_kernels + 1, sizeof *profile->rows);
    stair_status status = counter.is_in_footprint && profile->rows
                              ? plan_walk(&executor->values, variant, count_step, &counter)
                              : STATUS_NO_MEMORY();
    free(counter.is_in_footprint);
    return status;
}

static stair_status time_model(struct profile *profile, struct stopwatch *stopwatch, const struct commands *commands,
                               int runs) {
    TRY(stopwatch_load(stopwatch, commands));
    TRY(stopwatch_warm_up(stopwatch));
    // At full speed it takes more repeats to fill the same time.
    TRY(stopwatch_load(stopwatch, commands));
    TRY(stopwatch_time_repeated(stopwatch, &profile->back_to_back));
    if (runs == 0) {
        int64_t affordable = LATENCY_NANOSECONDS / (profile->back_to_back + 1);
        runs = affordable < FEWEST_RUNS ? FEWEST_RUNS : affordable > USUAL_RUNS ? USUAL_RUNS : (int)affordable;
    }
    profile->latencies = calloc((size_t)runs, sizeof *profile->latencies);
    if (!profile->latencies)
        return STATUS_NO_MEMORY();
    profile->run_count = runs;
    return stopwatch_time_launches(stopwatch, runs, profile->latencies);
}

// A kernel's launches are timed together, so that each layer reads its own weights and not a copy that the cache kept.
// What comes before the first is run again, since later steps have reused its part of the workspace.
static stair_status time_row(struct profile *profile, struct stopwatch *stopwatch, const struct commands *all,
                             size_t row, struct command *room) {
    struct commands before = *all, launches = *all;
    launches.items = room;
    launches.count = 0;
    for (size_t i = 0; i < all->count; i++) {
        if (row_of(stopwatch->model->variant, all->items[i].step) != row)
            continue;
        before.count = launches.count ? before.count : i;
        launches.items[launches.count++] = all->items[i];
    }
    if (launches.count == 0)
        return STAIR_OK;
    TRY(commands_issue(&before, stopwatch->model, stopwatch->stream));
    TRY(stopwatch_load(stopwatch, &launches));
    return stopwatch_time_repeated(stopwatch, &profile->rows[row].time);
}

static stair_status time_all(struct profile *profile, const struct stair_executor *executor, int runs) {
    const struct commands *commands = &executor->commands;
    struct command *room = calloc(commands->count, sizeof *room);
    if (!room)
        return STATUS_NO_MEMORY();
    struct stopwatch stopwatch;
    stair_status status = stopwatch_open(&stopwatch, executor->model);
    if (status == STAIR_OK)
        status = time_model(profile, &stopwatch, commands, runs);
    for (size_t row = 0; row <= executor->model->variant->n_kernels && status == STAIR_OK; row++)
        status = time_row(profile, &stopwatch, commands, row, room);
    stopwatch_close(&stopwatch);
    free(room);
    return status;
}

static stair_status refuse_capture(const struct stair_executor *executor) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    TRY(DEVICE_CALL(&executor->model->device, "query the stream", stream_is_capturing, executor->stream, &capture));
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return STATUS_FAIL(STAIR_ERROR_ARGUMENT, "a model cannot be measured while its stream is captured");
    return STAIR_OK;
}

static stair_status run_and_wait(struct stair_executor *executor) {
    TRY(stair_executor_run(executor));
    return stair_executor_synchronize(executor);
}

static stair_status measure(struct profile *profile, struct stair_executor *executor, int runs) {
    const struct stair_device *device = &executor->model->device;
    TRY(device_enter(device));
    TRY(device_leave(device, refuse_capture(executor)));
    executor->keeps_trace = true;
    stair_status status = run_and_wait(executor);
    executor->keeps_trace = false;
    TRY(status);
    TRY(count_work(profile, executor));
    if (stair_device_is_emulator(device) || executor->commands.count == 0)
        return STAIR_OK;
    TRY(device_enter(device));
    executor->is_zeroed_clean = false;
    TRY(device_leave(device, time_all(profile, executor, runs)));
    // Kernels that ran out of order have spoiled the outputs on the device.
    return run_and_wait(executor);
}

stair_status profile_measure(struct profile *profile, struct stair_executor *executor, int runs) {
    executor->holds_state = true;
    stair_status status = measure(profile, executor, runs);
    executor->holds_state = false;
    return status;
}

void profile_release(struct profile *profile) {
    free(profile->rows);
    free(profile->latencies);
    *profile = (struct profile){0};
}
