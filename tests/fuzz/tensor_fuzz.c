// Fuzzes the readers of .npy and .pb tensors, and reads every element of what they accept.
#include "cli/tensor/tensor.h"

// NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it.
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    struct arena arena = {0};
    struct error error = {0};
    struct host_tensor tensor;
    if ((npy_has_magic(bytes, size) ? npy_parse : pb_parse)(&arena, bytes, size, &tensor, &error)) {
        host_tensor_type_text(&arena, &tensor);
        for (size_t i = 0; i < tensor.count; i++)
            host_tensor_element(&tensor, i);
    }
    arena_release(&arena);
    return 0;
}
