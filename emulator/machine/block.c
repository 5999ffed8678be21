// Runs one block: sets up its state and gives its warps turns in a seeded order.
#include "emulator/check/check.h"
#include "emulator/isa/isa.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

// A wait may time out and do something else, so a few rounds without progress are not yet a deadlock.
enum { MAX_IDLE_ROUNDS = 16, BUFFER_ALIGNMENT = 128 };

void *block_buffer(struct block *block, size_t bytes) {
    assert(block->buffer_count < MAX_BLOCK_BUFFERS);
    void *buffer = aligned_alloc(BUFFER_ALIGNMENT, (bytes / BUFFER_ALIGNMENT + 1) * BUFFER_ALIGNMENT);
    if (!buffer)
        longjmp(block->abandon, 1);
    return block->buffers[block->buffer_count++] = buffer;
}

void block_release(struct block *block) {
    while (block->buffer_count)
        free(block->buffers[--block->buffer_count]);
    arena_release(&block->arena);
}

static uint64_t preset_value(const struct warp *warp, const struct preset *preset, uint32_t lane) {
    const struct block *block = warp->block;
    const struct launch *launch = block->launch;
    uint32_t thread = (uint32_t)warp->index * LANES + lane, bit = 1U << lane;
    switch (preset->special) {
    case SPECIAL_THREAD:
        for (uint64_t axis = 0; axis < preset->value; axis++)
            thread /= launch->block[axis];
        return thread % launch->block[preset->value];
    case SPECIAL_BLOCK_SIZE: return launch->block[preset->value];
    case SPECIAL_BLOCK: return block->index[preset->value];
    case SPECIAL_GRID_SIZE: return launch->grid[preset->value];
    case SPECIAL_LANE: return lane;
    case SPECIAL_WARP: return (uint64_t)warp->index;
    case SPECIAL_MULTIPROCESSOR: return block->serial % (uint64_t)block->settings->multiprocessors;
    case SPECIAL_MULTIPROCESSORS: return (uint64_t)block->settings->multiprocessors;
    case SPECIAL_DYNAMIC_SHARED: return launch->dynamic_shared_bytes;
    case SPECIAL_LANE_EQ: return bit;
    case SPECIAL_LANE_LT: return bit - 1;
    case SPECIAL_LANE_LE: return bit | (bit - 1);
    case SPECIAL_LANE_GT: return ~(bit | (bit - 1));
    case SPECIAL_LANE_GE: return ~(bit - 1);
    default: return preset->value;
    }
}

static void fill_presets(struct warp *warp, bool per_block) {
    const struct kernel *kernel = warp->block->kernel;
    for (int i = 0; i < kernel->presets.count; i++) {
        const struct preset *preset = &kernel->presets.items[i];
        if (per_block != (preset->special == SPECIAL_BLOCK || preset->special == SPECIAL_MULTIPROCESSOR))
            continue;
        void *row = warp->file + preset->offset;
        bool uniform = per_block || preset->special == SPECIAL_CONSTANT;
        uint64_t first = preset_value(warp, preset, 0);
        if (preset->bits == 1)
            *(lane32 *)row = first ? ALL_LANES : 0;
        for (uint32_t lane = 0; lane < LANES && preset->bits == 64; lane++)
            ((lane64 *)row)[lane] = first;
        for (uint32_t lane = 0; lane < LANES && preset->bits == 32; lane++)
            ((lane32 *)row)[lane] = (uint32_t)(uniform ? first : preset_value(warp, preset, lane));
    }
}

void block_prepare(struct block *block) {
    const struct launch *launch = block->launch;
    const struct kernel *kernel = block->kernel = launch->kernel;
    uint32_t threads = launch->block[0] * launch->block[1] * launch->block[2];
    block->check = block->settings->check;
    block->warp_count = (int)((threads + LANES - 1) / LANES);
    block->shared_start = block->settings->chip->reserved_shared_bytes;
    block->shared_end = kernel->dynamic_shared_address + launch->dynamic_shared_bytes;
    block->shared = block_buffer(block, block->shared_end);
    block->staging = block_buffer(block, block->shared_end);
    block->mbarriers = block_buffer(block, MAX_MBARRIERS * sizeof *block->mbarriers);
    block->spare_row = block_buffer(block, 2 * ROW_BYTES);
    block->warps = ARENA_ARRAY(&block->arena, struct warp, block->warp_count);
    size_t file_bytes = kernel->file_bytes, local_bytes = (size_t)kernel->local_bytes * LANES;
    uint8_t *files =
        memset(block_buffer(block, block->warp_count * file_bytes), POISON, block->warp_count * file_bytes);
    uint8_t *locals = block_buffer(block, block->warp_count * local_bytes);
    for (int index = 0; index < block->warp_count; index++) {
        struct warp *warp = &block->warps[index];
        uint32_t lanes = threads - (uint32_t)index * LANES;
        *warp = (struct warp){files + index * file_bytes, locals + index * local_bytes, block, .index = index,
                              .present = lanes >= LANES ? ALL_LANES : (1U << lanes) - 1};
        if (kernel->uses_async_proxy)
            warp->register_uses = ARENA_ARRAY(&block->arena, struct register_use, file_bytes / ROW_BYTES);
        fill_presets(warp, false);
    }
    if (block->check)
        check_shared_prepare(block);
}

static void start_warp(struct warp *warp) {
    const struct kernel *kernel = warp->block->kernel;
    warp->alive = warp->present;
    warp->paths[0] = (struct path){0, warp->present};
    warp->path_count = 1;
    warp->registers = control_initial_registers(warp->block);
    warp->copies.count = 0;
    warp->bulk_sequence = 0;
    warp->wgmma_fenced = false;
    warp->wgmma_committed = warp->wgmma_completed = 0;
    warp->recent_conflicts = 0;
    warp->epoch = 1;
    warp->stamp_epoch = 0;
    warp->observed_at = 0;
    if (warp->block->check)
        memset(&warp->clock, 0, sizeof warp->clock);
    if (warp->register_uses)
        memset(warp->register_uses, 0, kernel->file_bytes / ROW_BYTES * sizeof *warp->register_uses);
    memset(warp->local, POISON, (size_t)kernel->local_bytes * LANES);
    fill_presets(warp, true);
}

static void start_block(struct block *block, uint64_t serial) {
    const uint32_t *grid = block->launch->grid;
    block->serial = serial;
    block->index[0] = (uint32_t)(serial % grid[0]);
    block->index[1] = (uint32_t)(serial / grid[0] % grid[1]);
    block->index[2] = (uint32_t)(serial / grid[0] / grid[1]);
    block->random = block->settings->seed ^ serial << 20;
    block->loops = block->acquired_at = 0;
    block->live_warps = ALL_LANES >> (MAX_WARPS - block->warp_count);
    block->spare_registers = block->mbarrier_count = block->transfers.count = block->unreleased.count = 0;
    for (int i = 0; i < NAMED_BARRIERS; i++)
        block->barriers[i].arrived = 0;
    memset(block->shared + block->shared_start, POISON, block->shared_end - block->shared_start);
    if (block->check)
        check_shared_reset(block);
    for (int index = 0; index < block->warp_count; index++)
        start_warp(&block->warps[index]);
}

static bool wake_pollers(struct block *block, bool timed_out) {
    bool any = false;
    for_lanes (index, block->live_warps) {
        struct warp *warp = &block->warps[index];
        for (struct path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
            if (path->state == PATH_POLLING) {
                *path = (struct path){path->pc, path->mask, PATH_READY, timed_out};
                any = true;
            }
        }
    }
    return any;
}

void block_notify(struct block *block) {
    block->progressed = true;
    wake_pollers(block, false);
}

static struct warp *choose_warp(struct block *block) {
    struct warp *ready[MAX_WARPS];
    uint32_t count = 0;
    for_lanes (index, block->live_warps)
        if (warp_is_ready(&block->warps[index]))
            ready[count++] = &block->warps[index];
    return count ? ready[(uint32_t)random_next(&block->random) % count] : NULL;
}

void block_run(struct block *block, uint64_t serial) {
    start_block(block, serial);
    for (int idle_rounds = 0; block->live_warps;) {
        struct warp *warp = choose_warp(block);
        if (warp) {
            warp_run(warp);
            if (!warp->alive)
                control_retire_warp(warp);
        } else if (!mbarrier_land_transfer(block)) {
            idle_rounds = block->progressed ? 0 : idle_rounds + 1;
            block->progressed = false;
            if (idle_rounds > MAX_IDLE_ROUNDS || !wake_pollers(block, true))
                block_report_deadlock(block);
        }
    }
    tma_finish_block(block);
}
