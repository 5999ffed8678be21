// Makes up tensor contents.
#include "support/sample.h"

#include "support/map.h"

void sample_fill(enum dtype dtype, void *data, size_t count, int seed) {
    for (size_t i = 0; i < count; i++) {
        const uint64_t key[] = {(uint64_t)seed, i};
        uint64_t bits = hash_bytes(key, sizeof key) >> 40;
        union scalar value = {.integer = i == 0 || bits % 8 != 0};
        if (dtype_is_float(dtype))
            value.real = (double)bits / (1 << 23) - 1;
        scalar_store(dtype, (char *)data + i * (size_t)dtype_size(dtype), value);
    }
}
