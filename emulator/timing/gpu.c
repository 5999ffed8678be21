// The clock's table of GPUs.
//
// Constants change only on outside evidence, and never in a commit that changes a schedule. The sources:
//   [1] Luo et al., arXiv 2402.13499: latencies and rates of an A100, an RTX 4090 and an H800.
//   [2] Luo et al., arXiv 2501.12084: TMA, and the two halves of L2.
//   [3] NVIDIA's specifications. A clock rate is the one behind the stated peak in f32.
//   [4] `python -m bench.clock.fit`, on cuBLAS's times in NVIDIA's aiconfigurator tables.
//   [5] github.com/pegainfer-project/pegainfer, issue 569: a programmatic edge takes 0.96 us off the gap between two
//       empty kernels. That is one report, on a card that may not be an H100.
//   [6] The microbenchmarks in QuickRunCUDA: 63.94 conversions a cycle, which compete with the special functions. That
//       is one card, and is assumed for all.
//   [7] FlashAttention-4, arXiv 2603.05451: a B200 multiprocessor's tensor cores do 8192 operations a cycle at
//       1.85 GHz, and its shared memory and special functions are as fast as Hopper's.
#include "emulator/timing/gpu.h"

#include "support/arena.h"
#include "support/host.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Everything before the constants is from [3], but for mma.sync's 62.9% of Hopper's peak [1], which the B200 inherits,
// and the B200's rate for tcgen05 [7].
// The constants are from [4], but for the size of L2, which is taken to be 72% of that in [3] where L2 is split. The
// errors are from `python -m bench clock.error`.
// release_ns is assumed: launch_ns less the saving in [5], and all of it for a GPU that has no programmatic edges.
static const struct timed_gpu gpus[] = {
    {"h100-sxm",
     90,
     132,
     1.98,
     2048,
     1288,
     128,
     64,
     128,
     128,
     256,
     32,
     {1960, 0.767, 2760, 379, 7510, 13000, 3940, 215, 36, 120, 1000},
     8,
     25},
    {"h200",
     90,
     132,
     1.98,
     2048,
     1288,
     128,
     64,
     128,
     128,
     256,
     32,
     {1930, 0.766, 3790, 379, 6440, 13200, 4230, 215, 43, 145, 970},
     6,
     19},
    {"a100-sxm",
     80,
     108,
     1.41,
     0,
     1024,
     64,
     32,
     128,
     64,
     192,
     32,
     {3090, 0.876, 1410, 507, 3930, 7690, 1510, 352, 29, 85.2, 3090},
     8,
     32},
    {"l40s",
     89,
     142,
     2.52,
     0,
     512,
     128,
     2,
     64,
     64,
     128,
     24,
     {1840, 0.676, 669, 252, 2880, 5000, 1650, 144, 96, 151, 1840},
     8,
     27},
    {"b200",
     100,
     148,
     1.85,
     4096,
     1288,
     128,
     64,
     128,
     128,
     256,
     32,
     {1330, 0.734, 6300, 381, 10600, 27200, 5770, 202, 90, 160, 370},
     9,
     25},
};

static bool is_spelling_of(const char *text, const char *name) {
    for (; *name; text++, name++)
        if (*name == '-' ? !*text || !strchr("-_ ", *text) : tolower((unsigned char)*text) != *name)
            return !*text && !strcmp(name, "-sxm");
    return !*text;
}

const struct timed_gpu *timed_gpu_named(const char *name, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(gpus); i++)
        if (is_spelling_of(name, gpus[i].name))
            return &gpus[i];
    error_set(error, "the clock knows no GPU '%s'; it has h100-sxm, h200, a100-sxm, l40s and b200", name);
    return NULL;
}

const struct timed_gpu *timed_gpu_for(int sm) {
    const struct timed_gpu *best = NULL;
    for (const struct timed_gpu *gpu = gpus; gpu < gpus + COUNT_OF(gpus); gpu++)
        if (gpu->sm >= sm && (!best || gpu->sm < best->sm))
            best = gpu;
    return best;
}

static double *find_constant(struct gpu_constants *constants, const char *text, size_t length) {
#define GPU_CONSTANT_MATCH(name)                                                                                       \
    if (length == strlen(#name) && !strncmp(text, #name, length))                                                      \
        return &constants->name;
    GPU_CONSTANTS(GPU_CONSTANT_MATCH)
#undef GPU_CONSTANT_MATCH
    return NULL;
}

bool gpu_constants_read(struct gpu_constants *constants, const char *text, struct error *error) {
#define GPU_CONSTANT_NAME(name) " " #name
    static const char names[] = GPU_CONSTANTS(GPU_CONSTANT_NAME);
#undef GPU_CONSTANT_NAME
    static const double least = 0.01, most = 1e5;
    for (char *end = NULL; *(text += strspn(text, ", ")); text = end) {
        size_t length = strcspn(text, "=, ");
        double *constant = find_constant(constants, text, length);
        if (!constant || text[length] != '=')
            return error_set(error, "'%.*s' is not NAME=NUMBER with one of these names:%s", (int)strcspn(text, ","),
                             text, names);
        *constant = host_read_decimal(text + length + 1, &end);
        if (!(*constant >= least && *constant <= most) || !strchr(", ", *end))
            return error_set(error, "%.*s must be a number from 0.01 to 100000", (int)length, text);
    }
    return true;
}

// In thousandths, so that no locale can change the point.
static void put_constant(struct text *json, char before, const char *name, double value) {
    long thousandths = lround(1000 * value);
    text_format(json, "%c\"%s\": %ld.%03ld", before, name, thousandths / 1000, thousandths % 1000);
}

void gpu_constants_write(struct text *json, const struct gpu_constants *constants) {
    int count = 0;
#define GPU_CONSTANT_PUT(name) put_constant(json, count++ ? ',' : '{', #name, constants->name);
    GPU_CONSTANTS(GPU_CONSTANT_PUT)
#undef GPU_CONSTANT_PUT
    text_put(json, "}");
}
