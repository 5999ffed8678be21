// mbarrier objects, and the landing of the transfers that they track.
#include "emulator/check/check.h"
#include "emulator/isa/isa.h"
#include "emulator/machine/stats.h"

#include <string.h>

enum { MBARRIER_BYTES = 8, MAX_COUNT = (1 << 20) - 1 };

// The state lives beside shared memory. This stands in its place, so that overwriting it shows.
static const uint8_t signature[MBARRIER_BYTES] = {'m', 'b', 'a', 'r', 'r', 'i', 'e', 'r'};

static uint32_t locate(struct warp *warp, uint32_t lane, enum space space, const struct operand *operand) {
    return access_shared(warp, lane, space, operand_address(warp, operand, lane), MBARRIER_BYTES, MBARRIER_BYTES,
                         "mbarrier access");
}

static struct mbarrier *at_address(const struct block *block, uint32_t address) {
    for (int i = 0; i < block->mbarrier_count; i++)
        if (block->mbarriers[i].address == address)
            return &block->mbarriers[i];
    return NULL;
}

struct mbarrier *mbarrier_find(struct warp *warp, uint32_t lane, enum space space, const struct operand *operand) {
    const struct block *block = warp->block;
    uint32_t address = locate(warp, lane, space, operand);
    struct mbarrier *barrier = at_address(block, address);
    if (!barrier || !barrier->valid || memcmp(block->shared + address, signature, sizeof signature))
        warp_fault(warp, lane, FAULT_INSTRUCTION, "shared memory at 0x%x holds no initialised mbarrier", address);
    if (block->check && barrier->creator != warp->index && barrier->creator_epoch > warp->clock.seen[barrier->creator])
        warp_fault(warp, lane, FAULT_CHECK,
                   "race: this use of the mbarrier at 0x%x is not ordered after its init by warp %d on line %u",
                   address, barrier->creator, barrier->line);
    barrier->last_uses[warp->index] = warp->epoch;
    return barrier;
}

static void require_unused(const struct warp *warp, uint32_t lane, const struct mbarrier *barrier) {
    for (int other = 0; warp->block->check && other < warp->block->warp_count; other++)
        if (other != warp->index && barrier->last_uses[other] > warp->clock.seen[other])
            warp_fault(warp, lane, FAULT_CHECK, "race: warp %d may still be using the mbarrier at 0x%x", other,
                       barrier->address);
}

static int agent_of(const struct block *block, const struct mbarrier *barrier) {
    return AGENT_MBARRIERS + (int)(barrier - block->mbarriers);
}

static void advance_if_complete(struct block *block, struct mbarrier *barrier) {
    block->progressed = true;
    if (barrier->pending || barrier->bytes_pending)
        return;
    barrier->parity = !barrier->parity;
    barrier->pending = barrier->expected;
    barrier->gathering.seen[agent_of(block, barrier)] = ++barrier->phases;
    if (block->check)
        barrier->completed = barrier->gathering;
    block_notify(block);
}

static int32_t read_count(const struct warp *warp, const struct operand *operand, uint32_t lane, uint32_t least) {
    uint32_t count = operand_word(warp, operand, lane);
    if (count < least || count > MAX_COUNT)
        warp_fault(warp, lane, FAULT_INSTRUCTION, "the count %u is outside %u to %d", count, least, MAX_COUNT);
    return (int32_t)count;
}

static void count_arrivals(struct warp *warp, uint32_t lane, struct mbarrier *barrier, int32_t count) {
    if (count > barrier->pending)
        warp_fault(warp, lane, FAULT_INSTRUCTION, "the mbarrier at 0x%x gets more than its %d arrivals in one phase",
                   barrier->address, barrier->expected);
    barrier->pending -= count;
    advance_if_complete(warp->block, barrier);
}

static void expect_bytes(struct warp *warp, uint32_t lane, struct mbarrier *barrier, const struct operand *operand) {
    barrier->bytes_pending += read_count(warp, operand, lane, 0);
    if (barrier->bytes_pending > MAX_COUNT)
        warp_fault(warp, lane, FAULT_INSTRUCTION, "the mbarrier at 0x%x expects too many bytes", barrier->address);
}

static enum step initialise(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    struct block *block = warp->block;
    for_lanes (lane, mask) {
        uint32_t address = locate(warp, lane, instruction->form->space, &instruction->operands[0]);
        struct mbarrier *barrier = at_address(block, address);
        if (!barrier) {
            if (block->mbarrier_count == MAX_MBARRIERS)
                warp_fault(warp, lane, FAULT_INSTRUCTION, "the emulator holds only %d mbarriers", MAX_MBARRIERS);
            barrier = &block->mbarriers[block->mbarrier_count++];
            barrier->phases = 0;
        } else {
            require_unused(warp, lane, barrier);
        }
        int32_t count = read_count(warp, &instruction->operands[1], lane, 1), phases = barrier->phases;
        *barrier = (struct mbarrier){address, instruction->line, true,       false, count, count, 0,
                                     phases,  warp->index,       warp->epoch};
        if (block->check)
            check_shared_write_barrier(warp, address, sizeof signature, signature);
        memcpy(block->shared + address, signature, sizeof signature);
    }
    return STEP_NEXT;
}

static enum step invalidate(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    for_lanes (lane, mask) {
        struct mbarrier *barrier = mbarrier_find(warp, lane, instruction->form->space, &instruction->operands[0]);
        require_unused(warp, lane, barrier);
        barrier->valid = false;
    }
    return STEP_NEXT;
}

static enum step expect(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    for_lanes (lane, mask)
        expect_bytes(warp, lane, mbarrier_find(warp, lane, instruction->form->space, &instruction->operands[0]),
                     &instruction->operands[1]);
    return STEP_NEXT;
}

static void note_form(struct warp *warp, const char *name) {
    if (warp->block->tally)
        tally_form(warp->block, "%s", name);
}

static enum step arrive(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    const struct form *form = instruction->form;
    const struct operand *address = &instruction->operands[1], *count = address + 1;
    bool counted = instruction->operand_count == 3 && !(form->flags & FLAG_EXPECT);
    bool relaxed = form->flags & FLAG_STRONG && !(form->flags & FLAG_RELEASE);
    const struct mbarrier *released = NULL;
    for_lanes (lane, mask) {
        struct mbarrier *barrier = mbarrier_find(warp, lane, form->space, address);
        if (form->flags & FLAG_EXPECT)
            expect_bytes(warp, lane, barrier, count);
        if (barrier != released && !relaxed)
            clock_release(warp, &barrier->gathering);
        released = barrier;
        uint64_t state = barrier->parity;
        count_arrivals(warp, lane, barrier, counted ? read_count(warp, count, lane, 1) : 1);
        operand_set(warp, &instruction->operands[0], lane, state);
    }
    note_form(warp, form->flags & FLAG_EXPECT ? "mbarrier.arrive.expect_tx" : "mbarrier.arrive");
    return STEP_NEXT;
}

// Holds the warp until the phase is complete; it gives up only when nothing else in the block can happen.
static enum step wait_for_phase(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    const struct operand *address = &instruction->operands[1];
    const struct mbarrier *barriers[LANES], *barrier = NULL;
    uint64_t known = 0;
    uint32_t complete = 0;
    for_lanes (lane, mask) {
        if (!barrier || operand_address(warp, address, lane) != known)
            barrier = mbarrier_find(warp, lane, instruction->form->space, address);
        known = operand_address(warp, address, lane);
        barriers[lane] = barrier;
        complete |= (uint32_t)((operand_get(warp, &instruction->operands[2], lane) & 1) != barrier->parity) << lane;
        if (!(complete >> lane & 1) && !warp->timed_out) {
            warp->awaited = barrier;
            return STEP_POLL;
        }
    }
    warp->timed_out = false;
    warp->awaited = NULL;
    barrier = NULL;
    for_lanes (lane, complete) {
        if (barriers[lane] != barrier)
            clock_acquire(warp, &barriers[lane]->completed);
        barrier = barriers[lane];
    }
    operand_set_predicate(warp, &instruction->operands[0], mask, complete);
    note_form(warp, instruction->form->flags & FLAG_PARITY ? "mbarrier wait on a parity" : "mbarrier wait on a state");
    return STEP_NEXT;
}

static enum step arrive_after_copies(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    struct block *block = warp->block;
    const struct mbarrier *previous = NULL;
    for_lanes (lane, mask) {
        struct mbarrier *barrier = mbarrier_find(warp, lane, instruction->form->space, &instruction->operands[0]);
        barrier->pending += !(instruction->form->flags & FLAG_NO_INCREMENT);
        if (barrier != previous)
            VECTOR_PUSH(&block->arena, &block->transfers,
                        (struct transfer){TRANSFER_ARRIVAL, instruction, warp, lane, .sequence = warp->copy_sequence,
                                          .barrier = barrier});
        block->transfers.items[block->transfers.count - 1].mask |= 1U << lane;
        previous = barrier;
    }
    note_form(warp, instruction->form->flags & FLAG_NO_INCREMENT ? "cp.async.mbarrier.arrive.noinc"
                                                                 : "cp.async.mbarrier.arrive");
    return STEP_NEXT;
}

static void land(struct block *block, const struct transfer *transfer) {
    struct mbarrier *barrier = transfer->barrier;
    struct warp *warp = transfer->warp;
    const struct instruction *resume = warp->current;
    warp->current = transfer->instruction;
    if (!barrier->valid)
        warp_fault(warp, transfer->lane, FAULT_INSTRUCTION, "the mbarrier at 0x%x was invalidated before this landed",
                   barrier->address);
    if (transfer->kind == TRANSFER_ARRIVAL) {
        copy_async_land(warp, transfer->mask, transfer->sequence, agent_of(block, barrier), barrier->phases + 1);
        clock_release(warp, &barrier->gathering);
        for_lanes (lane, transfer->mask)
            count_arrivals(warp, lane, barrier, 1);
    } else {
        // The swizzle keeps a line within its span, and a box is a whole number of spans.
        memcpy(block->shared + transfer->address, block->staging + transfer->address, transfer->bytes);
        if (block->check)
            check_shared_land_tma(block, transfer->address, transfer->bytes, agent_of(block, barrier),
                                  barrier->phases + 1);
        barrier->bytes_pending -= (int32_t)transfer->bytes;
        advance_if_complete(block, barrier);
    }
    warp->current = resume;
}

static bool is_awaited(const struct block *block, const struct mbarrier *barrier) {
    for_lanes (index, block->live_warps)
        if (block->warps[index].awaited == barrier)
            return true;
    return false;
}

bool mbarrier_land_transfer(struct block *block) {
    int chosen = -1;
    for (int i = 0; i < block->transfers.count; i++) {
        const struct mbarrier *barrier = block->transfers.items[i].barrier;
        if (barrier && is_awaited(block, barrier)) {
            chosen = i;
            break;
        }
        if (barrier && chosen < 0)
            chosen = i;
    }
    if (chosen < 0)
        return false;
    struct transfer *items = block->transfers.items, transfer = items[chosen];
    memmove(&items[chosen], &items[chosen + 1], (size_t)(--block->transfers.count - chosen) * sizeof *items);
    land(block, &transfer);
    return true;
}

#define ARRIVAL " [release|relaxed] [cta|cluster] [" SHARED "] b64"
#define WAIT " [acquire] [cta|cluster] [shared|shared::cta] b64"

const struct rule mbarrier_rules[] = {
    {"mbarrier init [shared|shared::cta] b64", "a u", CLASS_SYNC, .run = initialise, .min_sm = 80},
    {"mbarrier inval [shared|shared::cta] b64", "a", CLASS_SYNC, .run = invalidate, .min_sm = 80},
    {"mbarrier arrive" ARRIVAL, "l = a", CLASS_SYNC, .run = arrive, .min_sm = 80},
    {"mbarrier arrive" ARRIVAL, "l = a u", CLASS_SYNC, .run = arrive, .min_sm = 90},
    {"mbarrier arrive expect_tx" ARRIVAL, "l = a u", CLASS_SYNC, .run = arrive, .min_sm = 90},
    {"mbarrier expect_tx [relaxed] [cta|cluster] [" SHARED "] b64", "a u", CLASS_SYNC, .run = expect, .min_sm = 90},
    {"mbarrier test_wait" WAIT, "p = a l", CLASS_SYNC, .run = wait_for_phase, .min_sm = 80},
    {"mbarrier test_wait parity" WAIT, "p = a u", CLASS_SYNC, .run = wait_for_phase, .min_sm = 80},
    {"mbarrier try_wait" WAIT, "p = a l ?u", CLASS_SYNC, .run = wait_for_phase, .min_sm = 90},
    {"mbarrier try_wait parity" WAIT, "p = a u ?u", CLASS_SYNC, .run = wait_for_phase, .min_sm = 90},
    {"cp async mbarrier arrive [noinc] [shared|shared::cta] b64", "a", CLASS_SYNC, .run = arrive_after_copies,
     .min_sm = 80},
    {0},
};
