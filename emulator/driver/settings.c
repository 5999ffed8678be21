// The emulator's settings, from the environment or from stair_emu_configure, and its counts.
#include "emulator/driver/driver.h"
#include "emulator/isa/isa.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum key { KEY_ARCH, KEY_CHECK, KEY_SMS, KEY_SEED, KEY_STATS, KEY_THREADS, KEY_WATCHDOG, KEY_VECTORS, KEY_LIMIT };

static const struct {
    const char *name, *variable;
    uint64_t least, most;
    uint64_t fallback; // 0 where the device or the host decides
} keys[KEY_LIMIT] = {
    [KEY_ARCH] = {"arch", "STAIR_EMU_ARCH", 0, 0, 80},
    [KEY_CHECK] = {"check", "STAIR_EMU_CHECK", 0, 1, 0},
    [KEY_SMS] = {"sms", "STAIR_EMU_SMS", 1, 1024, 0},
    [KEY_SEED] = {"seed", "STAIR_EMU_SEED", 0, UINT64_MAX, 0},
    [KEY_STATS] = {"stats", "STAIR_EMU_STATS", 0, 1, 0},
    [KEY_THREADS] = {"threads", "STAIR_EMU_THREADS", 1, 256, 0},
    [KEY_WATCHDOG] = {"watchdog", "STAIR_EMU_WATCHDOG", 1, UINT64_MAX, 1 << 28},
    [KEY_VECTORS] = {"vectors", "STAIR_EMU_VECTORS", 0, 1, 1},
};

static struct override {
    bool set;
    uint64_t value;
} overrides[KEY_LIMIT];

static CUresult read_value(enum key key, const char *source, const char *text, uint64_t *value) {
    if (key == KEY_ARCH) {
        const struct chip *chip = chip_named(text);
        *value = chip ? (uint64_t)chip->sm : 0;
        return chip ? CUDA_SUCCESS
                    : driver_invalid("%s is '%s', not one of sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 and sm_120",
                                     source, text);
    }
    char *end = NULL;
    errno = 0;
    *value = strtoull(text, &end, 10);
    if (errno || *text < '0' || *text > '9' || *end || *value < keys[key].least || *value > keys[key].most)
        return driver_invalid("%s is '%s', not a number from %llu to %llu", source, text,
                              (unsigned long long)keys[key].least, (unsigned long long)keys[key].most);
    return CUDA_SUCCESS;
}

static int count_processors(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
}

static CUresult gather(struct settings *settings) {
    uint64_t values[KEY_LIMIT];
    for (enum key key = 0; key < KEY_LIMIT; key++) {
        const char *text = overrides[key].set ? NULL : getenv(keys[key].variable);
        values[key] = overrides[key].set ? overrides[key].value : keys[key].fallback;
        if (text && *text && read_value(key, keys[key].variable, text, &values[key]))
            return CUDA_ERROR_INVALID_VALUE;
    }
    char arch[24];
    (void)snprintf(arch, sizeof arch, "%d", (int)values[KEY_ARCH]);
    const struct chip *chip = chip_named(arch);
    *settings = (struct settings){.chip = chip,
                                  .multiprocessors = values[KEY_SMS] ? (int)values[KEY_SMS] : chip->multiprocessors,
                                  .threads = values[KEY_THREADS] ? (int)values[KEY_THREADS] : count_processors(),
                                  .check = values[KEY_CHECK],
                                  .stats = values[KEY_STATS],
                                  .accelerate = values[KEY_VECTORS] && isa_can_accelerate(),
                                  .seed = values[KEY_SEED],
                                  .watchdog = values[KEY_WATCHDOG]};
    return CUDA_SUCCESS;
}

CUresult settings_refresh(void) {
    struct settings settings = {0};
    CUresult status = gather(&settings);
    if (status)
        return status;
    const struct settings *old = &driver.settings;
    if (driver.context.active && (settings.chip != old->chip || settings.check != old->check ||
                                  settings.multiprocessors != old->multiprocessors))
        return driver_fail(CUDA_ERROR_PRIMARY_CONTEXT_ACTIVE,
                           "arch, check and sms cannot change while the context is retained");
    driver.settings = settings;
    return CUDA_SUCCESS;
}

static CUresult configure(const char *name, const char *text) {
    enum key key = 0;
    while (key < KEY_LIMIT && (!name || strcmp(keys[key].name, name)))
        key++;
    if (key == KEY_LIMIT)
        return driver_invalid("there is no setting '%s'", name ? name : "");
    struct override old = overrides[key], wanted = {text != NULL};
    CUresult status = text ? read_value(key, name, text, &wanted.value) : CUDA_SUCCESS;
    if (status)
        return status;
    overrides[key] = wanted;
    status = driver.initialised ? settings_refresh() : CUDA_SUCCESS;
    if (status)
        overrides[key] = old;
    else if (key == KEY_STATS)
        stats_clear(&driver.stats);
    return status;
}

int stair_emu_configure(const char *key, const char *value) {
    DRIVER_CALL(NEED_NOTHING, configure(key, value));
}

size_t stair_emu_stats(char *buffer, size_t capacity) {
    driver_enter(__func__, NEED_NOTHING);
    size_t length = stats_write(&driver.stats, buffer, capacity);
    driver_leave(CUDA_SUCCESS);
    return length;
}

__attribute__((destructor)) static void release_stats(void) {
    stats_clear(&driver.stats);
}
