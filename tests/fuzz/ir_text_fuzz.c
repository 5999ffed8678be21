// Feeds the IR's parser and verifiers. What they accept must print, and read back to the same text.
#include "ir/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t length, size_t capacity);

struct piece {
    size_t start, length;
};

// The run of bytes about `at` that holds none of `stops`.
static struct piece piece_at(const uint8_t *bytes, size_t length, size_t at, const char *stops) {
    size_t start = at, end = at;
    while (start && !strchr(stops, bytes[start - 1]))
        start--;
    while (end < length && !strchr(stops, bytes[end]))
        end++;
    return (struct piece){start, end - start};
}

// Random bytes seldom get past the parser, so most mutations put one word, type or line in place of another.
// NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it.
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t capacity, unsigned seed) {
    static const char *const grains[] = {" \n,()[]{}<>", " \n,()[]{}<>", "\n:{", "\n=:", "\n"};
    uint64_t random = hash_bytes(&seed, sizeof seed);
    if (!length || random % 4 == 0)
        return LLVMFuzzerMutate(bytes, length, capacity);
    const char *stops = grains[(random >> 2) % COUNT_OF(grains)];
    struct piece old = piece_at(bytes, length, (random >> 8) % length, stops), other = old;
    // A piece that starts alike is likely to be of the same sort.
    for (int tries = 0; old.length && tries < 16; tries++) {
        random = hash_bytes(&random, sizeof random);
        other = piece_at(bytes, length, random % length, stops);
        if (other.length && (bytes[other.start] & 0xf0) == (bytes[old.start] & 0xf0))
            break;
    }
    uint8_t copy[256];
    if (other.length > sizeof copy || length - old.length + other.length > capacity)
        return LLVMFuzzerMutate(bytes, length, capacity);
    memcpy(copy, bytes + other.start, other.length);
    memmove(bytes + old.start + other.length, bytes + old.start + old.length, length - old.start - old.length);
    memcpy(bytes + old.start, copy, other.length);
    return length - old.length + other.length;
}

static void check_round_trip(const struct ir_module *module, struct error *error) {
    struct text first = {&module->context->arena}, second = {&module->context->arena};
    ir_print_module(&first, module);
    const struct ir_module *again = ir_parse(module->context, "printed", first.bytes, first.length, error);
    if (again)
        ir_print_module(&second, again);
    // The printer's parentheses can take an index that was just within the limit past it.
    if (again ? strcmp(first.bytes, second.bytes) != 0 : !strstr(error->message, "nests more than")) {
        fprintf(stderr, "%s\nreads back as\n%s%s\n", first.bytes, text_string(&second), error->message);
        abort();
    }
}

// NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it.
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    struct ir_context context;
    struct error error = {0};
    ir_context_init(&context, NULL);
    const struct ir_module *module = ir_parse(&context, "input", (const char *)bytes, length, &error);
    if (!module != error.failed || (module && !ir_is_text(bytes, length)))
        abort();
    if (module)
        check_round_trip(module, &error);
    ir_context_release(&context);
    return 0;
}
