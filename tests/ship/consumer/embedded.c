// Runs the model that is linked in, on a stream and with a workspace of its own, and prints the output.
#include "dense.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 3, WIDTH = 8, POISON = 0xa5, MOST_WORKSPACE = 1 << 16 };

#define CHECK(call)                                                                                                    \
    do {                                                                                                               \
        if ((call) != 0) {                                                                                             \
            fprintf(stderr, "%s failed: %s\n", #call, stair_last_error());                                             \
            exit(1);                                                                                                   \
        }                                                                                                              \
    } while (0)

// The CUDA driver API, here the emulator's.
#define CUDA(name, parameters, ...) CHECK(((int(*) parameters)dlsym(driver, name))(__VA_ARGS__))

// The runtime has functions of these names inside. If libstair.a showed them, these would clash with them or stand in.
// NOLINTNEXTLINE(misc-use-internal-linkage)
void protobuf_c_message_unpack(void), arena_allocate(void), error_set(void);
void protobuf_c_message_unpack(void) {
    abort();
}
void arena_allocate(void) {
    abort();
}
void error_set(void) {
    abort();
}

int main(void) {
    stair_device *device = NULL;
    stair_model *model = NULL;
    stair_executor *executor = NULL;
    CHECK(stair_device_create("emu", 0, &device));
    CHECK(dense_artifact_load(device, &model));
    CHECK(stair_executor_create(model, &executor));

    float x[BATCH * WIDTH], y[BATCH * WIDTH];
    for (int i = 0; i < BATCH * WIDTH; i++)
        x[i] = (float)(i - 10) / 8;
    void *driver = dlopen("libstair_emu.so", RTLD_NOW), *context = NULL, *stream = NULL;
    void *input = NULL, *output = NULL, *workspace = NULL;
    CUDA("cuDevicePrimaryCtxRetain", (void **, int), &context, 0);
    CUDA("cuCtxPushCurrent_v2", (void *), context);
    CUDA("cuStreamCreate", (void **, unsigned), &stream, 1);
    CUDA("cuMemAlloc_v2", (void **, size_t), &input, sizeof x);
    CUDA("cuMemAlloc_v2", (void **, size_t), &output, sizeof y);

    static unsigned char scratch[MOST_WORKSPACE];
    size_t bytes = 0;
    CHECK(stair_executor_set_input(executor, 0, STAIR_F32, 2, (int64_t[]){BATCH, WIDTH}, input, STAIR_DEVICE));
    CHECK(stair_executor_set_output(executor, 0, output, sizeof y, STAIR_DEVICE));
    CHECK(stair_executor_workspace_bytes(executor, &bytes));
    CHECK(bytes == 0 || bytes > sizeof scratch);
    CUDA("cuMemAlloc_v2", (void **, size_t), &workspace, bytes);
    CHECK(stair_executor_set_workspace(executor, workspace, bytes));
    CHECK(stair_executor_set_stream(executor, stream));

    // Only the stream orders the run between these copies.
    memset(scratch, POISON, bytes);
    CUDA("cuMemcpyHtoDAsync_v2", (void *, const void *, size_t, void *), workspace, scratch, bytes, stream);
    CUDA("cuMemcpyHtoDAsync_v2", (void *, const void *, size_t, void *), input, x, sizeof x, stream);
    CHECK(stair_executor_run(executor));
    CUDA("cuMemcpyDtoHAsync_v2", (void *, void *, size_t, void *), y, output, sizeof y, stream);
    CUDA("cuMemcpyDtoHAsync_v2", (void *, void *, size_t, void *), scratch, workspace, bytes, stream);
    CUDA("cuStreamSynchronize", (void *), stream);

    size_t used = 0;
    for (size_t i = 0; i < bytes; i++)
        used += scratch[i] != POISON;
    printf("%s %zu", stair_model_arch(model), used);
    for (int i = 0; i < BATCH * WIDTH; i++)
        printf(" %.9g", y[i]);
    stair_executor_destroy(executor);
    stair_model_destroy(model);
    stair_device_destroy(device);
    return 0;
}
