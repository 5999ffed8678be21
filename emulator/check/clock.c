// The edges of the happens-before order within a block.
#include "emulator/machine/machine.h"

static void raise_to(int32_t *restrict into, const int32_t *restrict from, int count) {
    for (int i = 0; i < count; i++)
        into[i] = from[i] > into[i] ? from[i] : into[i];
}

static void join(const struct block *block, struct clock *into, const struct clock *from) {
    bool async = block->mbarrier_count || block->kernel->uses_async_proxy;
    int agents = async ? AGENT_MBARRIERS + block->mbarrier_count : block->warp_count;
    raise_to(into->seen, from->seen, agents);
    if (block->kernel->uses_async_proxy)
        raise_to(into->fenced, from->fenced, agents);
    raise_to(into->published, from->published, block->warp_count);
}

void clock_release(struct warp *warp, struct clock *into) {
    if (!warp->block->check)
        return;
    join(warp->block, into, &warp->clock);
    into->seen[warp->index] = warp->epoch++;
}

void clock_acquire(struct warp *warp, const struct clock *from) {
    if (warp->block->check)
        join(warp->block, &warp->clock, from);
}

void clock_sync_warp(struct warp *warp) {
    if (warp->block->check)
        warp->clock.seen[warp->index] = warp->epoch++;
}

void clock_fence_proxy(struct warp *warp) {
    if (!warp->block->check)
        return;
    raise_to(warp->clock.fenced, warp->clock.seen, AGENT_LIMIT);
    warp->clock.fenced[warp->index] = warp->epoch++;
}

void clock_fence_device(struct warp *warp) {
    if (!warp->block->check)
        return;
    raise_to(warp->clock.published, warp->clock.seen, MAX_WARPS);
    warp->clock.published[warp->index] = warp->epoch++;
}
