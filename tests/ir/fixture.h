// What the IR's unit tests share: a context with a seeded generator, and indices as text for messages.
#ifndef STAIR_TESTS_IR_FIXTURE_H
#define STAIR_TESTS_IR_FIXTURE_H

#include "ir/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

struct fixture {
    struct ir_context context;
    struct index_pool *pool;
    uint64_t seed, state;
};

// A number from `low` to `high`, both included.
static inline int pick(struct fixture *fixture, int low, int high) {
    fixture->state = fixture->state * 6364136223846793005U + 1442695040888963407U;
    return low + (int)((fixture->state >> 33) % (uint64_t)(high - low + 1));
}

#define PICK_FROM(fixture, array) ((array)[pick(fixture, 0, (int)COUNT_OF(array) - 1)])

// Runs a trial once for each seed, in a fresh context. STAIR_TEST_EFFORT multiplies the count.
static inline void for_each_seed(int count, void (*trial)(struct fixture *fixture)) {
    const char *effort = getenv("STAIR_TEST_EFFORT");
    uint64_t seeds = (uint64_t)count * (effort ? strtoull(effort, NULL, 10) : 1);
    for (uint64_t seed = 1; seed <= seeds; seed++) {
        struct fixture fixture = {.seed = seed, .state = hash_bytes(&seed, sizeof seed)};
        ir_context_init(&fixture.context, NULL);
        fixture.pool = &fixture.context.indices;
        trial(&fixture);
        ir_context_release(&fixture.context);
    }
}

static inline const char *show(const struct index *index) {
    struct text text = {index->pool->arena};
    ir_print_index(&text, index);
    return text.bytes;
}

static inline const char *show_list(const struct index_list *list) {
    struct text text = {list->pool->arena};
    ir_print_indices(&text, list);
    return text.bytes;
}

// An assertion that names its seed.
#define CHECK(fixture, condition, format, ...)                                                                         \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            fail_msg("seed %d: %s: " format, (int)(fixture)->seed, #condition, __VA_ARGS__);                           \
            abort();                                                                                                   \
        }                                                                                                              \
    } while (0)

#endif
