// The table of GPU targets.
#include "lower/lower.h"

#include "support/text.h"

#include <string.h>

// The parts with 99 KB of shared memory run sm_80 code, so that target stays within 99.
static const struct gpu gpus[] = {
    {"sm_75", {75, 64 * 1024}, 40, 1024, 32},   {"sm_80", {80, 99 * 1024}, 108, 2048, 40},
    {"sm_86", {86, 99 * 1024}, 84, 512, 24},    {"sm_89", {89, 99 * 1024}, 128, 512, 24},
    {"sm_90", {90, 227 * 1024}, 132, 4096, 48}, {"sm_100", {100, 227 * 1024}, 148, 2048, 48},
    {"sm_120", {120, 99 * 1024}, 170, 512, 24},
};

const struct gpu *gpu_find(const char *name, struct error *error) {
    const char *at = strncmp(name, "sm_", 3) ? name : name + 3;
    int number = 0;
    for (; number < 1000 && ((*at >= '0' && *at <= '9') || (*at == '.' && at[1] && !at[2])); at++)
        number = *at == '.' ? number : 10 * number + *at - '0';
    for (size_t i = 0; i < COUNT_OF(gpus); i++)
        if (gpus[i].target.sm == number && (!*at || (number >= 90 && !strcmp(at, "a"))))
            return &gpus[i];
    struct arena arena = {0};
    struct text names = {&arena};
    for (size_t i = 0; i < COUNT_OF(gpus); i++)
        text_format(&names, "%s%s", i ? ", " : "", gpus[i].name);
    error_set(error, "unknown architecture '%s'; the choices are %s", name, text_string(&names));
    arena_release(&arena);
    return NULL;
}

const struct gpu *gpu_of_target(struct ir_target target) {
    for (size_t i = 0; i < COUNT_OF(gpus); i++)
        if (gpus[i].target.sm == target.sm)
            return &gpus[i];
    return NULL;
}
