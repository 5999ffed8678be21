// Makes up tensor contents.
#include "support/sample.h"

#include "support/map.h"

void sample_fill(enum dtype dtype, void *data, size_t count, int seed) {
    bool is_narrow = dtype_is_narrow(dtype);
    count = is_narrow ? (size_t)dtype_bytes(dtype, (int64_t)count) : count;
    for (size_t i = 0; i < count; i++) {
        const uint64_t key[] = {(uint64_t)seed, i};
        uint64_t bits = hash_bytes(key, sizeof key) >> 40;
        union scalar value = {.integer = i == 0 || bits % 8 != 0};
        // These bytes are finite and below 1 in every 8-bit float.
        if (is_narrow)
            value.integer = (int64_t)(dtype == DTYPE_F8E8M0 ? 0x7c | (bits & 2) : (bits & 0xb7) | 1);
        else if (dtype_is_float(dtype))
            value.real = (double)bits / (1 << 23) - 1;
        scalar_store(dtype, (char *)data + i * (size_t)dtype_size(dtype), value);
    }
}
