// Finds races, uninitialised reads and misuse of asynchronous operations in shared memory.
#include "emulator/check/check.h"

#include <string.h>

enum {
    LINE_SHIFT = 4,
    UNTOUCHED = 0xff,
    SEVERAL_LANES = WHOLE_WARP + 1,
    LANE_BITS = 6,
};

enum content { UNWRITTEN, WRITTEN, WRITTEN_ASYNC, COPY_IN_FLIGHT, TMA_IN_FLIGHT };

// The history of some bytes that have always been accessed together: their last write, and the reads since.
struct cell {
    uint8_t content, agent, lane;
    int32_t epoch;
    uint32_t write_line, read_line;
    uint32_t readers;
    uint32_t modifiers; // the readers that were atomics
    uint32_t twins;     // warps that wrote the same value at the same time, which is harmless
    uint32_t reads[];   // by warp: the epoch, then the lane
};

// The asynchronous reads of a line since it was written.
struct async_reads {
    uint32_t ptx_line;
    uint8_t warpgroups, store_agent;
    int32_t store_epoch, warpgroup_epochs[MAX_WARPGROUPS];
};

// A line is one cell until something narrower touches it; then it splits, until it is next written whole.
struct shared_shadow {
    uint8_t *shifts; // by line: the logarithm of its cells' size
    uint8_t *cells[LINE_SHIFT + 1];
    struct async_reads *async_reads;
    size_t cell_bytes, lines;
};

void check_shared_prepare(struct block *block) {
    struct shared_shadow *shadow = block->shared_shadow = ARENA_NEW(&block->arena, struct shared_shadow);
    shadow->lines = (block->shared_end + LINE_BYTES - 1) / LINE_BYTES;
    shadow->cell_bytes = sizeof(struct cell) + block->warp_count * sizeof(uint32_t);
    shadow->shifts = block_buffer(block, shadow->lines);
    uint8_t *cells = block_buffer(block, shadow->lines * shadow->cell_bytes * 2 * LINE_BYTES);
    for (int shift = LINE_SHIFT; shift >= 0; shift--) {
        shadow->cells[shift] = cells;
        cells += shadow->lines * shadow->cell_bytes << (LINE_SHIFT - shift);
    }
    if (block->kernel->uses_async_proxy)
        shadow->async_reads = block_buffer(block, shadow->lines * sizeof *shadow->async_reads);
}

void check_shared_reset(struct block *block) {
    memset(block->shared_shadow->shifts, UNTOUCHED, block->shared_shadow->lines);
}

static inline struct cell *cell_at(const struct shared_shadow *shadow, int shift, uint32_t address) {
    return (void *)(shadow->cells[shift] + (address >> shift) * shadow->cell_bytes);
}

static void split(struct shared_shadow *shadow, uint32_t line, int shift) {
    int old = shadow->shifts[line];
    if (old == UNTOUCHED && shadow->async_reads)
        shadow->async_reads[line].warpgroups = shadow->async_reads[line].store_agent = 0;
    for (uint32_t at = line * LINE_BYTES; at < (line + 1) * LINE_BYTES; at += 1U << shift) {
        struct cell *cell = cell_at(shadow, shift, at);
        const struct cell *whole = old == UNTOUCHED ? &(struct cell){UNWRITTEN} : cell_at(shadow, old, at);
        *cell = *whole;
        for_lanes (reader, whole->readers)
            cell->reads[reader] = whole->reads[reader];
    }
    shadow->shifts[line] = (uint8_t)shift;
}

// Returns the shift of the line's cells, once they are no larger than `size`.
static inline int fit_cells(struct shared_shadow *shadow, uint32_t address, uint32_t size) {
    int shift = __builtin_ctz(size);
    if (shadow->shifts[address / LINE_BYTES] > shift)
        split(shadow, address / LINE_BYTES, shift);
    return shadow->shifts[address / LINE_BYTES];
}

// What a warp does as one is in order with what each of its lanes does.
static inline bool is_before(const struct warp *warp, uint32_t lane, int agent, uint32_t other_lane, int32_t epoch) {
    return epoch <= warp->clock.seen[agent] ||
           (agent == warp->index && (lane == other_lane || lane == WHOLE_WARP || other_lane == WHOLE_WARP));
}

static inline bool sees_write(const struct warp *warp, uint32_t lane, const struct cell *cell) {
    return is_before(warp, lane, cell->agent, cell->lane, cell->epoch) || cell->twins >> warp->index & 1;
}

static _Noreturn void report_write(const struct warp *warp, uint32_t lane, uint32_t address, const struct cell *cell,
                                   const char *access) {
    struct block *block = warp->block;
    if (cell->content == UNWRITTEN)
        warp_fault(warp, lane, FAULT_CHECK, "uninitialised %s of shared memory at 0x%x", access, address);
    if (cell->content == COPY_IN_FLIGHT || cell->content == TMA_IN_FLIGHT || cell->agent >= AGENT_MBARRIERS)
        warp_fault(warp, lane, FAULT_CHECK, "%s of shared memory at 0x%x before a wait for the %s on line %u", access,
                   address, cell->content == COPY_IN_FLIGHT || cell->content == WRITTEN ? "cp.async" : "TMA copy",
                   cell->write_line);
    warp_fault(warp, lane, FAULT_CHECK,
               "race: this %s of shared memory at 0x%x is not ordered after the write by %s on line %u", access,
               address, block_name_thread(block, cell->agent, cell->lane), cell->write_line);
}

static void require_after_reads(const struct warp *warp, uint32_t lane, uint32_t address, const struct cell *cell,
                                uint32_t readers, const char *access) {
    for_lanes (reader, readers) {
        uint32_t read = cell->reads[reader], reader_lane = read & ((1U << LANE_BITS) - 1);
        if (!is_before(warp, lane, (int)reader, reader_lane, (int32_t)(read >> LANE_BITS)))
            warp_fault(
                warp, lane, FAULT_CHECK,
                "race: this %s of shared memory at 0x%x is not ordered after an access by %s (the last was on line %u)",
                access, address, block_name_thread(warp->block, (int)reader, reader_lane), cell->read_line);
    }
}

static inline void require_readable(const struct warp *warp, uint32_t lane, uint32_t address, const struct cell *cell) {
    if ((cell->content != WRITTEN && cell->content != WRITTEN_ASYNC) || !sees_write(warp, lane, cell))
        report_write(warp, lane, address, cell, "read");
}

static inline void record_read(const struct warp *warp, uint32_t lane, struct cell *cell) {
    uint32_t bit = 1U << warp->index, previous = cell->readers & bit ? cell->reads[warp->index] : 0;
    uint32_t previous_lane = previous & ((1U << LANE_BITS) - 1);
    if ((int32_t)(previous >> LANE_BITS) > warp->clock.seen[warp->index] && previous_lane != lane &&
        previous_lane != WHOLE_WARP && lane != WHOLE_WARP)
        lane = SEVERAL_LANES;
    cell->reads[warp->index] = (uint32_t)warp->epoch << LANE_BITS | lane;
    cell->readers |= bit;
    cell->read_line = warp->current->line;
}

static inline void check_read(struct warp *warp, uint32_t lane, uint32_t address, uint32_t size) {
    struct shared_shadow *shadow = warp->block->shared_shadow;
    int shift = fit_cells(shadow, address, size);
    for (uint32_t at = address; at < address + size; at += 1U << shift) {
        struct cell *cell = cell_at(shadow, shift, at);
        require_readable(warp, lane, at, cell);
        if (cell->modifiers)
            require_after_reads(warp, lane, at, cell, cell->modifiers, "read");
        record_read(warp, lane, cell);
    }
}

// Tile loops read the same few addresses in many lanes. Once two lanes have read an address, more add nothing: no one
// write is in order with both unless it is in order with the whole warp.
void check_shared_reads(struct warp *warp, const uint64_t *addresses, uint32_t mask, uint32_t size, bool together) {
    enum { RECENT = 32 };
    uint32_t recent[RECENT];
    memset(recent, 0xff, sizeof recent);
    int shift = __builtin_ctz(size);
    for_lanes (lane, mask) {
        uint32_t address = (uint32_t)addresses[lane], *entry = &recent[(address >> shift ^ address >> 9) % RECENT];
        if (*entry == (2 * address | 1))
            continue;
        *entry = 2 * address | (*entry == 2 * address);
        check_read(warp, together ? WHOLE_WARP : lane, address, size);
    }
}

static void require_after_async_reads(const struct warp *warp, uint32_t lane, uint32_t address) {
    const struct async_reads *reads = &warp->block->shared_shadow->async_reads[address / LINE_BYTES];
    const int32_t *seen = warp->clock.seen;
    const char *reader = reads->store_agent && seen[reads->store_agent] < reads->store_epoch ? "TMA store" : NULL;
    for_lanes (group, reads->warpgroups)
        if (seen[AGENT_WARPGROUPS + group] < reads->warpgroup_epochs[group])
            reader = "wgmma";
    if (reader)
        warp_fault(warp, lane, FAULT_CHECK,
                   "write to shared memory at 0x%x, which the %s on line %u may still be reading", address, reader,
                   reads->ptx_line);
}

static void require_proxy_fence(const struct warp *warp, uint32_t address, const struct cell *cell) {
    if (cell->content == WRITTEN && cell->epoch > warp->clock.fenced[cell->agent] && !cell->twins)
        warp_fault(warp, WHOLE_WARP, FAULT_CHECK,
                   "missing proxy fence: no fence.proxy.async lies between the write to shared memory at 0x%x on line "
                   "%u and this asynchronous access",
                   address, cell->write_line);
}

// Returns whether the write only repeats one that it is not ordered after. `bytes` is NULL for TMA.
static bool write_cell(const struct warp *warp, uint32_t lane, uint32_t address, uint32_t size, struct cell *cell,
                       const uint8_t *bytes, enum content content) {
    const struct block *block = warp->block;
    bool in_flight = cell->content == COPY_IN_FLIGHT || cell->content == TMA_IN_FLIGHT;
    if (in_flight || (cell->content != UNWRITTEN && !is_before(warp, lane, cell->agent, cell->lane, cell->epoch))) {
        bool comparable = bytes && (in_flight ? cell->content == content : cell->agent < MAX_WARPS);
        if (!comparable || memcmp((in_flight ? block->staging : block->shared) + address, bytes, size))
            report_write(warp, lane, address, cell, "write");
        cell->twins |= 1U << warp->index;
        if (!in_flight)
            record_read(warp, lane, cell);
        return true;
    }
    require_after_reads(warp, lane, address, cell, cell->readers, "write");
    if (!bytes)
        require_proxy_fence(warp, address, cell);
    *cell = (struct cell){(uint8_t)content, (uint8_t)warp->index, (uint8_t)lane, warp->epoch, warp->current->line};
    return false;
}

static void check_write(struct warp *warp, uint32_t lane, uint32_t address, uint32_t size, const uint8_t *bytes,
                        enum content content) {
    struct shared_shadow *shadow = warp->block->shared_shadow;
    int shift = fit_cells(shadow, address, size);
    if (shadow->async_reads)
        require_after_async_reads(warp, lane, address);
    bool repeated = false;
    for (uint32_t at = 0; at < size; at += 1U << shift)
        repeated |= write_cell(warp, lane, address + at, 1U << shift, cell_at(shadow, shift, address + at),
                               bytes ? bytes + at : NULL, content);
    if (size == LINE_BYTES && shift != LINE_SHIFT && !repeated) {
        *cell_at(shadow, LINE_SHIFT, address) = *cell_at(shadow, shift, address);
        shadow->shifts[address / LINE_BYTES] = LINE_SHIFT;
    }
}

void check_shared_write(struct warp *warp, uint32_t lane, uint32_t address, uint32_t size, const void *bytes) {
    check_write(warp, lane, address, size, bytes, WRITTEN);
}

void check_shared_write_barrier(struct warp *warp, uint32_t address, uint32_t size, const void *bytes) {
    check_write(warp, WHOLE_WARP, address, size, bytes, WRITTEN_ASYNC);
}

void check_shared_issue(struct warp *warp, uint32_t lane, uint32_t address, uint32_t size, const void *bytes) {
    check_write(warp, lane, address, size, bytes, bytes ? COPY_IN_FLIGHT : TMA_IN_FLIGHT);
}

void check_shared_atomic(struct warp *warp, uint32_t lane, uint32_t address, uint32_t size) {
    struct shared_shadow *shadow = warp->block->shared_shadow;
    int shift = fit_cells(shadow, address, size);
    for (uint32_t at = address; at < address + size; at += 1U << shift) {
        struct cell *cell = cell_at(shadow, shift, at);
        require_readable(warp, lane, at, cell);
        require_after_reads(warp, lane, at, cell, cell->readers & ~cell->modifiers, "atomic update");
        record_read(warp, lane, cell);
        cell->modifiers |= 1U << warp->index;
    }
}

void check_shared_land(struct block *block, uint32_t address, uint32_t size, int agent, uint32_t lane, int32_t epoch) {
    const struct shared_shadow *shadow = block->shared_shadow;
    for (uint32_t at = address; at < address + size;) {
        int shift = shadow->shifts[at / LINE_BYTES];
        struct cell *cell = cell_at(shadow, shift, at);
        if (cell->content == COPY_IN_FLIGHT || cell->content == TMA_IN_FLIGHT) {
            cell->content = cell->content == COPY_IN_FLIGHT ? WRITTEN : WRITTEN_ASYNC;
            cell->twins |= cell->twins ? 1U << cell->agent : 0;
            cell->agent = (uint8_t)agent;
            cell->lane = (uint8_t)lane;
            cell->epoch = epoch;
        }
        at += 1U << shift;
    }
}

void check_shared_async_read(struct warp *warp, uint32_t address, int agent, int32_t epoch) {
    struct shared_shadow *shadow = warp->block->shared_shadow;
    int shift = fit_cells(shadow, address, LINE_BYTES);
    for (uint32_t at = address; at < address + LINE_BYTES; at += 1U << shift) {
        const struct cell *cell = cell_at(shadow, shift, at);
        require_readable(warp, WHOLE_WARP, at, cell);
        require_proxy_fence(warp, at, cell);
    }
    struct async_reads *reads = &shadow->async_reads[address / LINE_BYTES];
    reads->ptx_line = warp->current->line;
    if (agent >= AGENT_WARPGROUPS) {
        reads->warpgroups |= 1U << (agent - AGENT_WARPGROUPS);
        reads->warpgroup_epochs[agent - AGENT_WARPGROUPS] = epoch;
    } else {
        reads->store_agent = (uint8_t)agent;
        reads->store_epoch = epoch;
    }
}
