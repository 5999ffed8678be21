// Bulk copies, with and without a tensor map. A load reaches shared memory only when the cluster can do nothing else,
// and a store leaves it only when its thread waits.
#include "emulator/check/check.h"
#include "emulator/isa/isa.h"
#include "emulator/isa/rounding.h"
#include "emulator/machine/stats.h"
#include "emulator/timing/trace.h"

#include <inttypes.h>
#include <string.h>

enum { MAP_ALIGNMENT = 64, MAP_BYTES = 128, BOX_ALIGNMENT = 128, MAX_ROW_BYTES = 256 * 8 };

// One innermost row of a box. Its bytes from `first` to `end` are inside the tensor.
struct row {
    uint32_t address, bytes; // in shared memory, before the swizzle
    uint32_t first, end;
    uint64_t global; // of byte 0
};

static uint32_t box_count(const struct tensor_map *map, int axis) {
    return (map->box[axis] + map->step[axis] - 1U) / map->step[axis];
}

// The coordinate that lies `*index` rows into the box along an axis. Leaves in `*index` the steps along the next axis.
static int64_t walk_box(const struct transfer *transfer, int axis, uint32_t *index) {
    uint32_t count = box_count(&transfer->map, axis), steps = *index % count;
    *index /= count;
    return transfer->coordinates[axis] + (int64_t)steps * transfer->map.step[axis];
}

// Likewise for im2col, which starts anywhere in the bounding box and returns to its lower corner. Images have no end.
static int64_t walk_pixels(const struct transfer *transfer, int axis, uint32_t *index) {
    const struct tensor_map *map = &transfer->map;
    int64_t start = transfer->coordinates[axis], step = map->step[axis], steps = *index;
    if (axis == map->rank - 1)
        return start + steps;
    int64_t last = tensor_map_last_pixel(map, axis), left = (last - start) / step + 1;
    *index = 0;
    if (steps >= left) {
        start = map->lower[axis - 1];
        int64_t count = (last - start) / step + 1;
        *index = (uint32_t)(1 + (steps - left) / count);
        steps = (steps - left) % count;
    }
    return start + steps * step + transfer->offsets[axis];
}

// A plain range is cut into rows too.
static struct row find_row(const struct transfer *transfer, uint32_t offset) {
    const struct tensor_map *map = &transfer->map;
    if (!map->rank) {
        uint32_t bytes = transfer->bytes - offset < MAX_ROW_BYTES ? transfer->bytes - offset : MAX_ROW_BYTES;
        return (struct row){transfer->address + offset, bytes, 0, bytes, map->address + offset};
    }
    int64_t bytes = (int64_t)map->box[0] * map->element_bytes,
            start = (int64_t)transfer->coordinates[0] * map->element_bytes;
    int64_t first = start < 0 ? -start : 0, end = (int64_t)map->extent[0] * map->element_bytes - start;
    struct row row = {transfer->address + offset, (uint32_t)bytes, .global = map->address + (uint64_t)start};
    uint32_t index = offset / row.bytes;
    for (int axis = 1; axis < map->rank; axis++) {
        int64_t coordinate = map->is_im2col ? walk_pixels(transfer, axis, &index) : walk_box(transfer, axis, &index);
        if (coordinate < 0 || (uint64_t)coordinate >= map->extent[axis])
            return row;
        row.global += (uint64_t)coordinate * map->stride[axis];
    }
    end = end < bytes ? end : bytes;
    if (first < end) {
        row.first = (uint32_t)first;
        row.end = (uint32_t)end;
    }
    return row;
}

// Moves the part of a row that is inside the tensor between global memory and `data`.
static void move_row(struct warp *warp, const struct transfer *transfer, const struct row *row, uint8_t *data) {
    bool store = transfer->kind == TRANSFER_STORE;
    uint32_t size = row->end - row->first;
    if (!size)
        return;
    struct location location = access_locate(warp, transfer->lane, SPACE_GLOBAL, row->global + row->first, size,
                                             LINE_BYTES, store ? "TMA write" : "TMA read");
    data += row->first;
    if (!store && warp->block->footprint)
        check_overlap_access(warp, transfer->lane, location.allocation, location.offset, size, USE_READ);
    for (uint32_t at = 0; warp->block->check && at < size; at += LINE_BYTES) {
        uint32_t piece = size - at < LINE_BYTES ? size - at : LINE_BYTES;
        if (store)
            check_global_write(warp, transfer->lane, location.allocation, location.offset + at, piece, data + at);
        else
            check_global_read(warp, transfer->lane, location.allocation, location.offset + at, piece, ACCESS_PLAIN);
    }
    memcpy(store ? location.bytes : data, store ? data : location.bytes, size);
    if (warp->block->tally) {
        uint64_t *counters = warp->block->tally->counters;
        counters[store ? COUNT_STORE_BYTES : COUNT_LOAD_BYTES] += size;
        counters[store ? COUNT_STORE_SECTORS : COUNT_LOAD_SECTORS] +=
            (location.offset + size - 1) / SECTOR_BYTES - location.offset / SECTOR_BYTES + 1;
    }
}

static void round_to_tf32(uint8_t *data, const struct row *row) {
    for (uint32_t at = row->first, word = 0; at < row->end; at += sizeof word) {
        memcpy(&word, data + at, sizeof word);
        word = (uint32_t)real_bits(TYPE_TF32, real_value(TYPE_F32, word), ROUND_NEAREST);
        memcpy(data + at, &word, sizeof word);
    }
}

static void stage_load(struct warp *warp, const struct transfer *transfer, struct block *block) {
    uint8_t data[MAX_ROW_BYTES];
    for (uint32_t offset = 0; offset < transfer->bytes;) {
        struct row row = find_row(transfer, offset);
        if (row.end - row.first != row.bytes)
            memset(data, transfer->map.fill_nan ? POISON : 0, row.bytes);
        move_row(warp, transfer, &row, data);
        if (transfer->map.round_tf32)
            round_to_tf32(data, &row);
        for (uint32_t at = 0; at < row.bytes; at += LINE_BYTES)
            memcpy(block->staging + swizzle(row.address + at, transfer->map.swizzle_bytes), data + at, LINE_BYTES);
        offset += row.bytes;
    }
}

static void land_store(const struct transfer *transfer) {
    struct warp *warp = transfer->warp;
    const struct instruction *resume = warp->current;
    uint8_t data[MAX_ROW_BYTES];
    warp->current = transfer->instruction;
    for (uint32_t offset = 0; offset < transfer->bytes;) {
        struct row row = find_row(transfer, offset);
        for (uint32_t at = 0; at < row.bytes; at += LINE_BYTES)
            memcpy(data + at, warp->block->shared + swizzle(row.address + at, transfer->map.swizzle_bytes), LINE_BYTES);
        move_row(warp, transfer, &row, data);
        offset += row.bytes;
    }
    warp->current = resume;
}

// A store may land as soon as it is issued, so a later griddepcontrol.wait does not cover it.
static void check_stored_row(struct warp *warp, uint32_t lane, const struct row *row) {
    uint32_t size = row->end - row->first;
    struct location location =
        access_locate(warp, lane, SPACE_GLOBAL, row->global + row->first, size, LINE_BYTES, "TMA write");
    check_overlap_access(warp, lane, location.allocation, location.offset, size, USE_WRITE);
}

// Lines that fall outside the tensor are never stored, so they need not have been written.
static void check_store(struct warp *warp, const struct transfer *transfer) {
    for (uint32_t offset = 0; offset < transfer->bytes;) {
        struct row row = find_row(transfer, offset);
        for (uint32_t at = row.first; at + LINE_BYTES <= row.end; at += LINE_BYTES)
            check_shared_async_reads(warp, 1, &(uint32_t){swizzle(row.address + at, transfer->map.swizzle_bytes)}, 1,
                                     AGENT_BULK_STORES + warp->index, (int32_t)transfer->sequence);
        if (warp->block->footprint && row.end > row.first)
            check_stored_row(warp, transfer->lane, &row);
        offset += row.bytes;
    }
}

static void note_form(struct warp *warp, const struct transfer *transfer) {
    const struct tensor_map *map = &transfer->map;
    const char *direction = map->is_im2col ? "im2col load" : transfer->kind == TRANSFER_LOAD ? "load" : "store";
    if (warp->current->form->flags & FLAG_MULTICAST)
        tally_form(warp->block, "%s multicast", map->rank ? "TMA" : "bulk");
    if (warp->current->form->flags & FLAG_PAIR)
        tally_form(warp->block, "TMA.cta_group::2%s%s", map->is_im2col ? ", im2col" : "",
                   warp->current->form->flags & FLAG_MULTICAST ? ", multicast" : "");
    if (!map->rank) {
        tally_form(warp->block, "bulk %s", direction);
        return;
    }
    tally_form(warp->block, "TMA %s, rank %d", direction, map->rank);
    tally_form(warp->block, "TMA %s, swizzle %d", direction, map->swizzle_bytes);
    for (int axis = 0; axis < map->rank; axis++) {
        if (transfer->coordinates[axis] < 0)
            tally_form(warp->block, "TMA %s, negative coordinates", direction);
        if (map->step[axis] > 1)
            tally_form(warp->block, "TMA %s, element strides", direction);
    }
    if (map->fill_nan || map->round_tf32)
        tally_form(warp->block, "TMA %s, %s", direction, map->fill_nan ? "NaN fill" : "tf32 rounding");
}

// The offsets follow the mbarrier, which follows the coordinates.
static void read_pixel_offsets(struct warp *warp, const struct operand *offsets, struct transfer *transfer) {
    const struct tensor_map *map = &transfer->map;
    uint32_t lane = transfer->lane;
    int axis = 1;
    for (; axis < map->rank - 1; axis++) {
        int32_t start = transfer->coordinates[axis];
        if (start < map->lower[axis - 1] || start > tensor_map_last_pixel(map, axis))
            warp_fault(warp, lane, FAULT_INSTRUCTION,
                       "coordinate %d is %d, outside the bounding box from %d to %" PRId64, axis, start,
                       map->lower[axis - 1], tensor_map_last_pixel(map, axis));
        transfer->offsets[axis] = (uint16_t)operand_get(warp, &offsets[axis - 1], lane);
        if (transfer->offsets[axis] >> tensor_map_pixel_bits(map))
            warp_fault(warp, lane, FAULT_INSTRUCTION, "the im2col offset %d does not fit %d bits",
                       transfer->offsets[axis], tensor_map_pixel_bits(map));
    }
    if (map->step[axis] != 1)
        warp_fault(warp, lane, FAULT_INSTRUCTION, "the emulator does not model im2col with a stride between images");
}

// `operands` holds the map's address, then the coordinates.
static void read_box(struct warp *warp, const struct operand *operands, struct transfer *transfer) {
    uint32_t lane = transfer->lane;
    struct tensor_map *map = &transfer->map;
    struct location location = access_locate(warp, lane, SPACE_GENERIC, operand_address(warp, operands, lane),
                                             MAP_BYTES, MAP_ALIGNMENT, "tensor map read");
    if (location.space == SPACE_LOCAL || location.space == SPACE_SHARED)
        warp_fault(warp, lane, FAULT_ADDRESS, "a tensor map must be in parameter, constant or global memory");
    if (location.allocation && warp->block->footprint)
        check_overlap_access(warp, lane, location.allocation, location.offset, MAP_BYTES, USE_READ);
    memcpy(map, location.bytes, sizeof *map);
    if (map->signature != tensor_map_signature(map))
        warp_fault(warp, lane, FAULT_INSTRUCTION, "the operand is not a tensor map");
    if (map->flags & TENSOR_MAP_IS_LARGE && !tensor_map_is_large(map))
        warp_fault(warp, lane, FAULT_ADDRESS,
                   "bit 85 of the tensor map is set for a tensor of under 128 KB, so a GPU may fault; this driver "
                   "needs the program to clear it");
    if (map->rank != warp->current->form->vector)
        warp_fault(warp, lane, FAULT_INSTRUCTION, "the tensor map has rank %d", map->rank);
    if (map->is_im2col == !(warp->current->form->flags & FLAG_IM2COL))
        warp_fault(warp, lane, FAULT_INSTRUCTION, "the tensor map is for %s mode", map->is_im2col ? "im2col" : "tiled");
    transfer->bytes = map->element_bytes * (map->is_im2col ? map->channels * map->pixels : 1);
    for (int axis = 0; axis < map->rank; axis++) {
        transfer->coordinates[axis] = (int32_t)operand_word(warp, &operands[1 + axis], lane);
        transfer->bytes *= map->is_im2col ? 1 : box_count(map, axis);
        if (transfer->kind == TRANSFER_STORE && transfer->coordinates[axis] < 0)
            warp_fault(warp, lane, FAULT_INSTRUCTION, "a TMA store cannot start at a negative coordinate");
    }
    if (map->is_im2col)
        read_pixel_offsets(warp, operands + 2 + map->rank, transfer);
    if ((int64_t)transfer->coordinates[0] * map->element_bytes % LINE_BYTES)
        warp_fault(warp, lane, FAULT_INSTRUCTION,
                   "misaligned: the innermost coordinate %d is not a multiple of 16 bytes", transfer->coordinates[0]);
    if (map->step[0] != 1 || (map->swizzle_bytes && map->box[0] * map->element_bytes != map->swizzle_bytes))
        warp_fault(warp, lane, FAULT_INSTRUCTION,
                   "the emulator does not model a box that is strided innermost, or narrower than its swizzle");
}

static uint32_t range_bytes(const struct warp *warp, const struct operand *size, uint32_t lane) {
    uint32_t bytes = operand_word(warp, size, lane);
    if (bytes % LINE_BYTES)
        warp_fault(warp, lane, FAULT_INSTRUCTION, "the size %u is not a multiple of 16", bytes);
    return bytes;
}

static void locate_global(struct warp *warp, const struct operand *global, bool tensor, struct transfer *transfer) {
    if (tensor) {
        read_box(warp, global, transfer);
        return;
    }
    transfer->map.address = operand_address(warp, global, transfer->lane);
    transfer->bytes = range_bytes(warp, &transfer->instruction->operands[2], transfer->lane);
}

static void trace_rows(struct warp *warp, const struct transfer *transfer) {
    for (uint32_t offset = 0; offset < transfer->bytes;) {
        struct row row = find_row(transfer, offset);
        if (row.end > row.first)
            trace_range(warp->tracer, warp->current, row.global + row.first, row.end - row.first);
        offset += row.bytes;
    }
}

// Global memory is read once. Each receiver gets it at the same address, and has its own mbarrier at the same address.
// With .cta_group::2, that is in the block of the receiver's pair that is odd or even as the given one's is.
static void deliver_load(struct warp *warp, struct transfer *transfer, struct location signal) {
    uint32_t given_bits = transfer->instruction->form->flags & FLAG_PAIR ? 1 : 0;
    const struct block *first = NULL;
    if (warp->tracer)
        trace_rows(warp, transfer);
    for_lanes (rank, transfer->receivers) {
        struct block *receiver = access_peer(warp, transfer->lane, rank, "TMA write");
        uint32_t signalled = (rank & ~given_bits) | ((uint32_t)signal.block->rank & given_bits);
        transfer->barrier =
            mbarrier_find(warp, transfer->lane, access_peer(warp, transfer->lane, signalled, "mbarrier access"),
                          (uint32_t)signal.offset);
        if (receiver->check)
            check_shared_start_tma(warp, receiver, transfer->address, transfer->bytes);
        if (first)
            memcpy(receiver->staging + transfer->address, first->staging + transfer->address, transfer->bytes);
        else
            stage_load(warp, transfer, receiver);
        first = first ? first : receiver;
        if (warp->tracer) {
            trace_delivery(warp->tracer, warp->current, receiver->rank);
            trace_signal(warp->tracer, warp->current, &transfer->barrier->events.gathering, false);
        }
        VECTOR_PUSH(&receiver->arena, &receiver->transfers, *transfer);
    }
}

// The operands are shared, global, (size,) mbarrier, (im2col's offsets, or a mask of receivers).
static void start_load(struct warp *warp, const struct instruction *instruction, uint32_t lane, bool tensor) {
    const struct operand *operands = instruction->operands,
                         *barrier = operands + (tensor ? 2 + instruction->form->vector : 3);
    struct transfer transfer = {TRANSFER_LOAD, instruction, warp, lane};
    locate_global(warp, operands + 1, tensor, &transfer);
    struct location destination = access_cluster(warp, lane, SPACE_SHARED, operand_address(warp, operands, lane),
                                                 transfer.bytes, tensor ? BOX_ALIGNMENT : LINE_BYTES, "TMA write");
    struct location signal = mbarrier_locate(warp, lane, barrier);
    transfer.address = (uint32_t)destination.offset;
    transfer.receivers = 1U << destination.block->rank;
    if (instruction->form->flags & FLAG_MULTICAST)
        transfer.receivers = (uint32_t)operand_get(warp, barrier + 1, lane);
    else if ((signal.block->rank ^ destination.block->rank) > (instruction->form->flags & FLAG_PAIR ? 1 : 0))
        warp_fault(warp, lane, FAULT_INSTRUCTION, "the mbarrier is in another block than the copy's destination");
    deliver_load(warp, &transfer, signal);
    if (warp->block->tally)
        note_form(warp, &transfer);
}

static bool has_same_operands(const struct warp *warp, uint32_t lane, uint32_t other) {
    for (int i = 0; i < warp->current->operand_count; i++)
        if (operand_address(warp, &warp->current->operands[i], lane) !=
            operand_address(warp, &warp->current->operands[i], other))
            return false;
    return warp->bulk_groups[lane] == warp->bulk_groups[other];
}

// The operands are global, shared, (size). Returns the lanes that ask for the same store as the first: CUTLASS has a
// whole warp do so, and ptxas issues it once.
static uint32_t start_store(struct warp *warp, const struct instruction *instruction, uint32_t mask, bool tensor) {
    struct block *block = warp->block;
    const struct operand *shared = instruction->operands + (tensor ? 1 + instruction->form->vector : 1);
    uint32_t lane = __builtin_ctz(mask);
    struct transfer transfer = {TRANSFER_STORE, instruction, warp, lane};
    for_lanes (other, mask)
        transfer.mask |= (uint32_t)has_same_operands(warp, lane, other) << other;
    locate_global(warp, instruction->operands, tensor, &transfer);
    transfer.address = access_shared(warp, lane, SPACE_SHARED, operand_address(warp, shared, lane), transfer.bytes,
                                     tensor ? BOX_ALIGNMENT : LINE_BYTES, "TMA read");
    transfer.sequence = ++warp->bulk_sequence;
    transfer.group = warp->bulk_groups[lane];
    if (block->check)
        check_store(warp, &transfer);
    if (warp->tracer)
        trace_rows(warp, &transfer);
    VECTOR_PUSH(&block->arena, &block->transfers, transfer);
    if (block->tally)
        note_form(warp, &transfer);
    return transfer.mask;
}

static enum step start(struct warp *warp, const struct instruction *instruction, uint32_t mask, bool tensor) {
    if (instruction->form->space == SPACE_SHARED) {
        for_lanes (lane, mask)
            start_load(warp, instruction, lane, tensor);
    } else {
        while (mask)
            mask &= ~start_store(warp, instruction, mask, tensor);
    }
    return STEP_NEXT;
}

static enum step copy_tensor(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    return start(warp, instruction, mask, true);
}

static enum step copy_range(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    return start(warp, instruction, mask, false);
}

static enum step commit(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    (void)instruction;
    for_lanes (lane, mask)
        warp->bulk_groups[lane]++;
    return STEP_NEXT;
}

static bool is_due(const struct transfer *store, uint32_t mask, uint32_t allowed) {
    for_lanes (lane, mask & store->mask)
        if (store->warp->bulk_groups[lane] - store->group > allowed)
            return true;
    return false;
}

static enum step wait_for_groups(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    struct block *block = warp->block;
    uint32_t allowed = (uint32_t)instruction->operands[0].value, done = warp->bulk_sequence;
    int kept = 0;
    for (int i = 0; i < block->transfers.count; i++) {
        const struct transfer *transfer = &block->transfers.items[i];
        bool own = transfer->kind == TRANSFER_STORE && transfer->warp == warp;
        if (own && is_due(transfer, mask, allowed)) {
            land_store(transfer);
            continue;
        }
        if (own && transfer->sequence <= done)
            done = transfer->sequence - 1;
        if (kept++ != i)
            block->transfers.items[kept - 1] = *transfer;
    }
    block->transfers.count = kept;
    if (block->check)
        warp->clock.seen[AGENT_BULK_STORES + warp->agent] = (int32_t)done;
    return STEP_NEXT;
}

// CUTLASS's kernels for Blackwell exit with their last stores in flight, so there only `strict` objects.
void tma_finish_block(struct block *block) {
    bool forgives_stores = block->tensor_memory && !block->settings->strict;
    for (int i = 0; i < block->transfers.count; i++) {
        const struct transfer *transfer = &block->transfers.items[i];
        if (transfer->kind == TRANSFER_ARRIVAL || (transfer->kind == TRANSFER_COMMIT && transfer->warp->block == block))
            continue;
        if (block->check && !(forgives_stores && transfer->kind == TRANSFER_STORE)) {
            transfer->warp->current = transfer->instruction;
            warp_fault(transfer->warp, transfer->lane, FAULT_CHECK,
                       "%s gives up its shared memory before a wait for this %s",
                       transfer->warp->block == block ? "the block" : block_name_block(block, block->serial),
                       transfer->kind == TRANSFER_COMMIT ? "commit" : "TMA copy");
        }
        if (transfer->kind == TRANSFER_STORE)
            land_store(transfer);
    }
    block->transfers.count = 0;
}

static enum step prefetch(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    for_lanes (lane, mask) {
        struct transfer transfer = {TRANSFER_LOAD, instruction, warp, lane};
        read_box(warp, instruction->operands, &transfer);
        if (warp->tracer)
            trace_rows(warp, &transfer);
    }
    return STEP_NEXT;
}

static enum step prefetch_range(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    for_lanes (lane, mask) {
        uint64_t address = operand_address(warp, instruction->operands, lane);
        uint32_t bytes = range_bytes(warp, &instruction->operands[1], lane);
        access_locate(warp, lane, SPACE_GLOBAL, address, bytes, LINE_BYTES, "prefetch");
        if (warp->tracer && bytes)
            trace_range(warp->tracer, instruction, address, bytes);
    }
    return STEP_NEXT;
}

#define TENSOR "tensor 1d|2d|3d|4d|5d [tile] "
#define GROUP "[" GROUPS "] "
#define LOADING "shared::cta|shared::cluster global mbarrier::complete_tx::bytes [L2::cache_hint]"
#define MULTICAST "shared::cluster global mbarrier::complete_tx::bytes multicast::cluster [L2::cache_hint]"
#define STORING "global shared::cta bulk_group [L2::cache_hint]"

const struct rule tma_rules[] = {
    {"cp async bulk " TENSOR GROUP LOADING, "a t a ?l", CLASS_TMA, .run = copy_tensor, .min_sm = 90},
    {"cp async bulk " TENSOR GROUP MULTICAST, "a t a h ?l", CLASS_TMA, .run = copy_tensor, .min_sm = 90},
    {"cp async bulk tensor 3d im2col " GROUP LOADING, "a t a 1*h ?l", CLASS_TMA, .run = copy_tensor, .min_sm = 90},
    {"cp async bulk tensor 4d im2col " GROUP LOADING, "a t a 2*h ?l", CLASS_TMA, .run = copy_tensor, .min_sm = 90},
    {"cp async bulk tensor 5d im2col " GROUP LOADING, "a t a 3*h ?l", CLASS_TMA, .run = copy_tensor, .min_sm = 90},
    {"cp async bulk " TENSOR STORING, "t a ?l", CLASS_TMA, .run = copy_tensor, .min_sm = 90},
    {"cp async bulk " LOADING, "a a u a ?l", CLASS_TMA, .run = copy_range, .min_sm = 90},
    {"cp async bulk " MULTICAST, "a a u a h ?l", CLASS_TMA, .run = copy_range, .min_sm = 90},
    {"cp async bulk " STORING, "a a u ?l", CLASS_TMA, .run = copy_range, .min_sm = 90},
    {"cp async bulk prefetch " TENSOR "L2 global [L2::cache_hint]", "t ?l", CLASS_TMA, .run = prefetch, .min_sm = 90},
    {"cp async bulk prefetch L2 global [L2::cache_hint]", "a u ?l", CLASS_TMA, .run = prefetch_range, .min_sm = 90},
    {"cp async bulk commit_group", "", CLASS_SYNC, .run = commit, .min_sm = 90},
    {"cp async bulk wait_group [read]", "i", CLASS_SYNC, .run = wait_for_groups, .min_sm = 90},
    {0},
};
