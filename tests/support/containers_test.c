// Checks the arena and what lives in it, and the error record.
#include "support/error.h"
#include "support/map.h"
#include "support/text.h"

#include <string.h>

#include <cmocka.h>

static void allocations_are_zeroed_aligned_and_apart(void **state) {
    (void)state;
    struct arena arena = {0};
    unsigned char *blocks[200];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = arena_allocate(&arena, i * i, 3);
        assert_int_equal((uintptr_t)blocks[i] % 16, 0);
        for (size_t j = 0; j < 3 * i * i; j++)
            assert_int_equal(blocks[i][j], 0);
        memset(blocks[i], (int)i, 3 * i * i);
    }
    for (size_t i = 1; i < COUNT_OF(blocks); i++)
        assert_true(blocks[i][0] == i && blocks[i][3 * i * i - 1] == i);
    arena_release(&arena);
    assert_string_equal(arena_format(&arena, "%s %d", arena_substring(&arena, "used up", 4), 2), "used 2");
    arena_release(&arena);
}

static void an_overflowing_size_jumps_out(void **state) {
    (void)state;
    jmp_buf exhausted;
    struct arena arena = {.on_exhaustion = &exhausted};
    if (setjmp(exhausted) == 0) {
        arena_allocate(&arena, SIZE_MAX / 8 + 2, 8);
        fail();
    }
}

static void a_vector_can_push_its_own_element(void **state) {
    (void)state;
    struct arena arena = {0};
    VECTOR(int) numbers = {0};
    VECTOR_PUSH(&arena, &numbers, 0);
    for (int i = 1; i < 10000; i++)
        VECTOR_PUSH(&arena, &numbers, numbers.items[numbers.count - 1] + 3);
    assert_int_equal(numbers.count, 10000);
    for (int i = 0; i < numbers.count; i++)
        assert_int_equal(numbers.items[i], 3 * i);
    arena_release(&arena);
}

static void a_map_keeps_every_key_as_it_grows(void **state) {
    (void)state;
    static const char values[5000];
    struct arena arena = {0};
    struct map map = {.arena = &arena};
    assert_null(map_get_string(&map, ""));
    for (size_t key = 0; key < sizeof values; key++)
        map_put(&map, &key, sizeof key, &values[key]);
    for (size_t key = 0; key < 2 * sizeof values; key++)
        assert_ptr_equal(map_get(&map, &key, sizeof key), key < sizeof values ? &values[key] : NULL);

    map_put_string(&map, "", values);
    map_put(&map, "a\0b", 3, values + 1);
    map_put(&map, "a\0b", 3, values + 2);
    assert_ptr_equal(map_get_string(&map, ""), values);
    assert_ptr_equal(map_get(&map, "a\0b", 3), values + 2);
    assert_null(map_get_string(&map, "a"));
    assert_int_equal(map.count, sizeof values + 2);
    arena_release(&arena);
}

static void text_grows_and_quotes(void **state) {
    (void)state;
    struct arena arena = {0};
    struct text text = {.arena = &arena};
    assert_string_equal(text_string(&text), "");
    text_quote(&text, "é\"\\\n%s");
    assert_string_equal(text_string(&text), "\"é\\\"\\\\\\u000a%s\"");
    size_t start = text.length;
    for (int i = 0; i < 1000; i++)
        text_format(&text, "%03d", i);
    assert_string_equal(text_string(&text) + start + 2994, "998999");
    arena_release(&arena);
}

static void the_first_error_stays_and_gains_context(void **state) {
    (void)state;
    struct error error = {0};
    assert_false(error_set(&error, "rank %d", 9));
    error_set(&error, "a consequence");
    error_prefix(&error, "node '%s': ", "n");
    assert_true(error.failed);
    assert_string_equal(error.message, "node 'n': rank 9");
    for (int i = 0; i < ERROR_MESSAGE_BYTES; i += 100)
        error_prefix(&error, "%100s", "");
    assert_int_equal(strlen(error.message), ERROR_MESSAGE_BYTES - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(allocations_are_zeroed_aligned_and_apart),
        cmocka_unit_test(an_overflowing_size_jumps_out),
        cmocka_unit_test(a_vector_can_push_its_own_element),
        cmocka_unit_test(a_map_keeps_every_key_as_it_grows),
        cmocka_unit_test(text_grows_and_quotes),
        cmocka_unit_test(the_first_error_stays_and_gains_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
