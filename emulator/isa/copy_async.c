// cp.async. A copy reads its source at once, but reaches shared memory only when its thread waits for it.
#include "emulator/check/check.h"
#include "emulator/isa/isa.h"
#include "emulator/machine/stats.h"

#include <string.h>

static inline void copy_piece(uint8_t *to, const uint8_t *from, uint32_t size) {
    if (size == LINE_BYTES)
        memcpy(to, from, LINE_BYTES);
    else
        memcpy(to, from, size);
}

// The fourth operand is a source size, a predicate that ignores the source, or only a cache policy.
static uint32_t source_bytes(const struct warp *warp, const struct instruction *instruction, uint32_t lane,
                             uint32_t size) {
    const struct operand *limit = &instruction->operands[3];
    if (instruction->operand_count < 4 || limit->bits == 64)
        return size;
    if (limit->bits == 1)
        return operand_get(warp, limit, lane) ? 0 : size;
    uint32_t bytes = operand_word(warp, limit, lane);
    if (bytes > size)
        warp_fault(warp, lane, FAULT_INSTRUCTION, "the source size %u is larger than the copy", bytes);
    return bytes;
}

static void read_source(struct warp *warp, uint32_t lane, uint64_t address, uint32_t bytes, uint32_t size,
                        uint8_t data[LINE_BYTES]) {
    struct allocation *allocation = memory_find(warp->block->memory, address, bytes);
    if (!allocation || address & (size - 1))
        allocation = access_locate(warp, lane, SPACE_GLOBAL, address, bytes, size, "cp.async read").allocation;
    if (warp->block->check)
        check_global_read(warp, lane, allocation, address - allocation->base, bytes, ACCESS_PLAIN);
    copy_piece(data, allocation->bytes + (address - allocation->base), bytes);
}

static enum step issue(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    struct block *block = warp->block;
    uint32_t size = (uint32_t)instruction->operands[2].value, sizes[LANES];
    uint64_t targets[LANES], sources[LANES];
    access_shared_lanes(warp, &instruction->operands[0], SPACE_SHARED, mask, size, "cp.async write", targets);
    struct copy copy = {instruction, mask, size, ++warp->copy_sequence};
    memcpy(copy.group, warp->copy_groups, sizeof copy.group);
    for_lanes (lane, mask) {
        uint8_t data[LINE_BYTES] = {0};
        copy.address[lane] = (uint32_t)targets[lane];
        sources[lane] = operand_address(warp, &instruction->operands[1], lane);
        sizes[lane] = source_bytes(warp, instruction, lane, size);
        if (sizes[lane])
            read_source(warp, lane, sources[lane], sizes[lane], size, data);
        if (block->check)
            check_shared_issue(warp, lane, copy.address[lane], size, data);
        copy_piece(block->staging + copy.address[lane], data, size);
    }
    VECTOR_PUSH(&block->arena, &warp->copies, copy);
    if (block->tally) {
        tally_global(block->tally, sources, mask, size, sizes, false);
        tally_shared(block->tally, targets, mask, size);
    }
    return STEP_NEXT;
}

static void land(struct warp *warp, struct copy *copy, uint32_t mask, int agent, int32_t epoch) {
    struct block *block = warp->block;
    for_lanes (lane, mask) {
        copy_piece(block->shared + copy->address[lane], block->staging + copy->address[lane], copy->size);
        if (block->check)
            check_shared_land(block, copy->address[lane], copy->size, agent, lane, epoch);
    }
    copy->mask &= ~mask;
}

static void drop_landed(struct warp *warp) {
    int kept = 0;
    for (int i = 0; i < warp->copies.count; i++)
        if (warp->copies.items[i].mask && kept++ != i)
            warp->copies.items[kept - 1] = warp->copies.items[i];
    warp->copies.count = kept;
}

void copy_async_land(struct warp *warp, uint32_t mask, uint32_t sequence, int agent, int32_t epoch) {
    for (int i = 0; i < warp->copies.count && warp->copies.items[i].sequence <= sequence; i++)
        land(warp, &warp->copies.items[i], warp->copies.items[i].mask & mask, agent, epoch);
    drop_landed(warp);
}

static enum step commit(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    (void)instruction;
    for (uint32_t lane = 0; lane < LANES; lane++)
        warp->copy_groups[lane] += mask >> lane & 1;
    return STEP_NEXT;
}

// Without an operand this is wait_all, which commits first.
static enum step wait_for_groups(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    uint32_t allowed = instruction->operand_count ? (uint32_t)instruction->operands[0].value : 0;
    if (!instruction->operand_count)
        commit(warp, instruction, mask);
    for (int i = 0; i < warp->copies.count; i++) {
        struct copy *copy = &warp->copies.items[i];
        uint32_t due = 0;
        for (uint32_t lane = 0; lane < LANES; lane++)
            due |= (uint32_t)(warp->copy_groups[lane] - copy->group[lane] > allowed) << lane;
        land(warp, copy, due & copy->mask & mask, warp->index, warp->epoch);
    }
    drop_landed(warp);
    return STEP_NEXT;
}

static const char *verify_any_size(const struct instruction *instruction) {
    int size = instruction->operands[2].value;
    return size == 4 || size == 8 || size == LINE_BYTES ? NULL : "the size must be 4, 8 or 16";
}

static const char *verify_line_size(const struct instruction *instruction) {
    return instruction->operands[2].value == LINE_BYTES ? NULL : "the size must be 16";
}

#define COPY(cache, hint, operands, verify)                                                                            \
    {"cp async " cache " shared|shared::cta global " hint "[L2::64B|L2::128B|L2::256B]",                               \
     operands,                                                                                                         \
     CLASS_ASYNC_COPY,                                                                                                 \
     NULL,                                                                                                             \
     issue,                                                                                                            \
     80,                                                                                                               \
     verify}
#define COPIES(cache, verify)                                                                                          \
    COPY(cache, "", "a a i ?u", verify), COPY(cache, "", "a a i p", verify),                                           \
        COPY(cache, "L2::cache_hint ", "a a i l", verify), COPY(cache, "L2::cache_hint ", "a a i u l", verify),        \
        COPY(cache, "L2::cache_hint ", "a a i p l", verify)

const struct rule copy_async_rules[] = {
    COPIES("ca", verify_any_size),
    COPIES("cg", verify_line_size),
    {"cp async commit_group", "", CLASS_SYNC, .run = commit, .min_sm = 80},
    {"cp async wait_group", "i", CLASS_SYNC, .run = wait_for_groups, .min_sm = 80},
    {"cp async wait_all", "", CLASS_SYNC, .run = wait_for_groups, .min_sm = 80},
    {0},
};
