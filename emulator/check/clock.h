// Vector clocks: what is known to have happened before a point in a block's execution.
#ifndef STAIR_EMULATOR_CHECK_CLOCK_H
#define STAIR_EMULATOR_CHECK_CLOCK_H

#include "emulator/machine/chip.h"

enum { MAX_WARPGROUPS = MAX_WARPS / 4, MAX_MBARRIERS = 128 };

// An agent is anything that touches memory in epochs of its own. A warp starts an epoch whenever it synchronises; its
// bulk stores are numbered one by one; a warpgroup's wgmma operations have their commit group; and the copies that an
// mbarrier tracks have its phase.
enum {
    AGENT_BULK_STORES = MAX_WARPS,
    AGENT_WARPGROUPS = AGENT_BULK_STORES + MAX_WARPS,
    AGENT_MBARRIERS = AGENT_WARPGROUPS + MAX_WARPGROUPS,
    AGENT_LIMIT = AGENT_MBARRIERS + MAX_MBARRIERS,
};

struct clock {
    int32_t seen[AGENT_LIMIT];    // each agent's newest epoch that came before
    int32_t fenced[AGENT_LIMIT];  // and with a proxy fence on the way
    int32_t published[MAX_WARPS]; // and with a device-wide fence on the way
};

struct warp;

// These do nothing when the checks are off. A lane that releases does so for its whole warp.
void clock_release(struct warp *warp, struct clock *into);
void clock_acquire(struct warp *warp, const struct clock *from);
void clock_sync_warp(struct warp *warp);
void clock_fence_proxy(struct warp *warp);
void clock_fence_device(struct warp *warp);

#endif
