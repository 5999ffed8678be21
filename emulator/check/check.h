// The checks behind STAIR_EMU_CHECK: every access must be ordered after the conflicting ones before it, and must read
// what has been written. Call these only when `block->check` is set, with addresses already known to be in bounds.
#ifndef STAIR_EMULATOR_CHECK_CHECK_H
#define STAIR_EMULATOR_CHECK_CHECK_H

#include "emulator/machine/machine.h"

// shared.c. A size is a power of two up to a line, and `lane` may be WHOLE_WARP.
void check_shared_prepare(struct block *block);
void check_shared_reset(struct block *block);
// Checks each lane of `mask`; `together` means that the warp reads as one.
void check_shared_reads(struct warp *warp, const uint64_t *addresses, uint32_t mask, uint32_t size, bool together);
// `bytes` is the new value, which has not been stored yet.
void check_shared_write(struct warp *warp, uint32_t lane, uint32_t address, uint32_t size, const void *bytes);
// Likewise for an mbarrier, which TMA may use or overwrite with no proxy fence.
void check_shared_write_barrier(struct warp *warp, uint32_t address, uint32_t size, const void *bytes);
void check_shared_atomic(struct warp *warp, uint32_t lane, uint32_t address, uint32_t size);
// An asynchronous write starts. `bytes` is its value, not yet staged, or NULL for TMA.
void check_shared_issue(struct warp *warp, uint32_t lane, uint32_t address, uint32_t size, const void *bytes);
// It lands, as the work of `agent` in `epoch`.
void check_shared_land(struct block *block, uint32_t address, uint32_t size, int agent, uint32_t lane, int32_t epoch);
// wgmma or TMA starts to read a line, for `warp` as `agent`. The line is in use until `epoch` is seen to have ended.
void check_shared_async_read(struct warp *warp, uint32_t address, int agent, int32_t epoch);

// global.c
enum global_access { ACCESS_PLAIN, ACCESS_READ_ONLY, ACCESS_STRONG };

// Returns NULL when memory runs out.
struct global_shadow *check_global_begin(struct memory *memory);
void check_global_end(struct global_shadow *shadow, struct memory *memory);
void check_global_read_stamps(struct warp *warp, uint32_t lane, const struct allocation *allocation, uint64_t offset,
                              uint32_t size, enum global_access access);
// `bytes` is the new value, which has not been stored yet.
void check_global_write(struct warp *warp, uint32_t lane, struct allocation *allocation, uint64_t offset, uint32_t size,
                        const void *bytes);
// The two halves of synchronising with other blocks through an atomic or a flag.
void check_global_release(struct warp *warp);
void check_global_acquire(struct warp *warp);

// The range lies in one page.
static inline void check_global_read(struct warp *warp, uint32_t lane, const struct allocation *allocation,
                                     uint64_t offset, uint32_t size, enum global_access access) {
    uint64_t page = offset >> MEMORY_PAGE_BITS;
    if (!allocation->filled[page] || atomic_load_explicit(&allocation->stamped[page], memory_order_relaxed))
        check_global_read_stamps(warp, lane, allocation, offset, size, access);
}

#endif
