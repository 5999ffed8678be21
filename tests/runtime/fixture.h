// Artifacts made from the plans and PTX in inputs/, so that the runtime is tested without the compiler.
#ifndef STAIR_TESTS_RUNTIME_FIXTURE_H
#define STAIR_TESTS_RUNTIME_FIXTURE_H

#include "runtime/container.h"

#include <stair/runtime.h>

#include <cmocka.h>

enum { FIXTURE_MAX_SIZE = 4096 };

struct fixture {
    struct arena arena;
    const char *name, *features;
    // A test may change this before fixture_pack.
    Plan__Plan *plan;
    unsigned char *bytes;
    size_t size;
};

// `name` is "steps" or "box".
void fixture_read(struct fixture *fixture, const char *name);
// Gives every kernel the PTX and a cubin that no driver takes, and the plan one weight, 0, 1, 2, ...
void fixture_pack(struct fixture *fixture);
// Packs the artifact and loads it onto a device of that name, or onto none if that is NULL.
stair_status fixture_load(struct fixture *fixture, const char *device, unsigned flags, stair_model **model);
void fixture_release(struct fixture *fixture);

// Host tensors for "steps".
struct steps_data {
    int64_t size;
    float x[FIXTURE_MAX_SIZE], y[FIXTURE_MAX_SIZE], out[FIXTURE_MAX_SIZE + 1];
};

void steps_fill(struct steps_data *data, int64_t size, int seed);
stair_status steps_run(stair_executor *executor, struct steps_data *data);
bool steps_is_right(const struct steps_data *data);

#define assert_ok(call) fixture_expect(call, STAIR_OK, "", __FILE__, __LINE__)
#define assert_fails(call, status, message) fixture_expect(call, status, message, __FILE__, __LINE__)
void fixture_expect(stair_status status, stair_status expected, const char *message, const char *file, int line);

#endif
