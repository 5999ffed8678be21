// Any bytes are refused by the ONNX importer, or give a module that verifies.
#include "frontend/onnx.h"
#include "ir/verify.h"

#include <stdio.h>
#include <stdlib.h>

// NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it.
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    static const struct import_dimension ranges[] = {{"n", 1, 64, 8}, {"m", 0, 9, 9}};
    static struct error error;
    // An option that names no dimension of the model is an error, so each number of them is tried.
    for (int count = 0; count <= (int)COUNT_OF(ranges); count++) {
        struct ir_context context;
        ir_context_init(&context, NULL);
        error.failed = false;
        struct import_options options = {.dimension_count = count, .dimensions = ranges};
        struct ir_module *module = onnx_import_bytes(&context, "model", bytes, length, &options, &error);
        if (module ? !ir_verify(module, &error) : !error.failed) {
            fprintf(stderr, "%s\n", error.message);
            abort();
        }
        ir_context_release(&context);
    }
    return 0;
}
