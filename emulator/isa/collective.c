// Instructions in which the lanes of a warp exchange values.
#include "emulator/isa/isa.h"

#include <string.h>

static const struct operand *member_operand(const struct instruction *instruction) {
    return &instruction->operands[instruction->operand_count - 1];
}

// Whether the lanes that the member masks name are all here.
static bool members_have_arrived(const struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    const lane32 *members = operand_row(warp, member_operand(instruction));
    uint32_t needed = members[0];
    if (!member_operand(instruction)->constant || mask & ~needed) {
        needed = 0;
        for_lanes (lane, mask) {
            if (!(members[lane] >> lane & 1))
                warp_fault(warp, lane, FAULT_INSTRUCTION, "the lane is not in its own member mask 0x%08x",
                           members[lane]);
            needed |= members[lane];
        }
    }
    return warp_is_converged(warp, mask, needed);
}

static uint32_t members_of(const struct warp *warp, const struct instruction *instruction, uint32_t mask,
                           uint32_t lane) {
    return operand_word(warp, member_operand(instruction), lane) & mask;
}

static enum step shuffle(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    if (!members_have_arrived(warp, instruction, mask))
        return STEP_CONVERGE;
    const struct operand *sources = instruction->operands + instruction->output_count;
    const lane32 *offsets = operand_row(warp, &sources[1]), *controls = operand_row(warp, &sources[2]);
    const lane32 *members = operand_row(warp, &sources[3]);
    lane32 *result = operand_row(warp, &instruction->operands[0]);
    uint32_t values[LANES], found = 0;
    memcpy(values, operand_row(warp, &sources[0]), sizeof values);
    enum mode mode = instruction->form->mode;
    for_lanes (lane, mask) {
        int offset = (int)(offsets[lane] & 31), segment = (int)(controls[lane] >> 8 & 31), self = (int)lane;
        int first = self & segment, bound = first | ((int)controls[lane] & 31 & ~segment);
        int from = mode == MODE_BFLY  ? self ^ offset
                   : mode == MODE_IDX ? first | (offset & ~segment)
                   : mode == MODE_UP  ? self - offset
                                      : self + offset;
        bool in_range = mode == MODE_UP ? from >= bound : from <= bound;
        from = in_range ? from : self;
        found |= (uint32_t)in_range << lane;
        // The value of a lane that takes no part is undefined.
        result[lane] = (mask & members[lane]) >> from & 1 ? values[from] : UINT32_MAX;
    }
    if (instruction->output_count == 2)
        operand_set_predicate(warp, &instruction->operands[1], mask, found);
    return STEP_NEXT;
}

static enum step vote(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    if (!members_have_arrived(warp, instruction, mask))
        return STEP_CONVERGE;
    uint32_t predicate = operand_predicate(warp, &instruction->operands[1]);
    for_lanes (lane, mask) {
        uint32_t members = members_of(warp, instruction, mask, lane), votes = predicate & members, result = votes;
        switch (instruction->form->mode) {
        case MODE_ALL: result = votes == members; break;
        case MODE_ANY: result = votes != 0; break;
        case MODE_UNI: result = !votes || votes == members; break;
        default: break;
        }
        operand_set(warp, &instruction->operands[0], lane, result);
    }
    return STEP_NEXT;
}

static enum step match(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    if (!members_have_arrived(warp, instruction, mask))
        return STEP_CONVERGE;
    uint64_t values[LANES] = {0};
    for_lanes (lane, mask)
        values[lane] = operand_get(warp, &instruction->operands[instruction->output_count], lane);
    for_lanes (lane, mask) {
        uint32_t members = members_of(warp, instruction, mask, lane), alike = 0;
        for (uint32_t other = 0; other < LANES; other++)
            alike |= members & (uint32_t)(values[other] == values[lane]) << other;
        bool wanted = instruction->form->mode == MODE_ANY || alike == members;
        operand_set(warp, &instruction->operands[0], lane, wanted ? alike : 0);
        if (instruction->output_count == 2)
            operand_set(warp, &instruction->operands[1], lane, wanted);
    }
    return STEP_NEXT;
}

static int64_t fold(enum mode mode, const int64_t values[LANES], uint32_t members) {
    int64_t total = values[__builtin_ctz(members)];
    for_lanes (lane, members & (members - 1)) {
        if (mode == MODE_ADD)
            total += values[lane];
        else if (mode == MODE_MIN || mode == MODE_MAX)
            total = (values[lane] < total) == (mode == MODE_MIN) ? values[lane] : total;
        else
            total = (int64_t)integer_combine(mode, (uint64_t)total, (uint64_t)values[lane]);
    }
    return total;
}

static enum step reduce(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    if (!members_have_arrived(warp, instruction, mask))
        return STEP_CONVERGE;
    int64_t values[LANES] = {0}, total = 0;
    for_lanes (lane, mask)
        values[lane] = (int64_t)operand_get(warp, &instruction->operands[1], lane);
    uint32_t folded = 0;
    for_lanes (lane, mask) {
        uint32_t members = members_of(warp, instruction, mask, lane);
        if (members != folded)
            total = fold(instruction->form->mode, values, folded = members);
        operand_set(warp, &instruction->operands[0], lane, (uint64_t)total);
    }
    return STEP_NEXT;
}

static enum step elect(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    if (!members_have_arrived(warp, instruction, mask))
        return STEP_CONVERGE;
    uint32_t leaders = 0;
    for_lanes (lane, mask) {
        uint32_t leader = __builtin_ctz(members_of(warp, instruction, mask, lane));
        ((lane32 *)operand_row(warp, &instruction->operands[0]))[lane] = leader;
        leaders |= 1U << leader;
    }
    if (instruction->output_count == 2)
        operand_set_predicate(warp, &instruction->operands[1], mask, leaders);
    return STEP_NEXT;
}

static enum step synchronise(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    if (!members_have_arrived(warp, instruction, mask))
        return STEP_CONVERGE;
    clock_sync_warp(warp);
    return STEP_NEXT;
}

static enum step active_mask(struct warp *warp, const struct instruction *instruction, uint32_t mask) {
    for_lanes (lane, mask)
        operand_set(warp, &instruction->operands[0], lane, mask);
    return STEP_NEXT;
}

const struct rule collective_rules[] = {
    {"shfl sync up|down|bfly|idx b32", "0 |p = 0 u u u", CLASS_WARP, .run = shuffle},
    {"vote sync all|any|uni pred", "p = p u", CLASS_WARP, .run = vote},
    {"vote sync ballot b32", "0 = p u", CLASS_WARP, .run = vote},
    {"match any sync b32|b64", "u = 0 u", CLASS_WARP, .run = match, .min_sm = 70},
    {"match all sync b32|b64", "u |p = 0 u", CLASS_WARP, .run = match, .min_sm = 70},
    {"redux sync add|min|max u32|s32", "0 = 0 u", CLASS_WARP, .run = reduce, .min_sm = 80},
    {"redux sync and|or|xor b32", "0 = 0 u", CLASS_WARP, .run = reduce, .min_sm = 80},
    {"elect sync", "u |p = u", CLASS_WARP, .run = elect, .min_sm = 90},
    {"bar warp sync", "u", CLASS_SYNC, .run = synchronise},
    {"activemask b32", "0 =", CLASS_WARP, .run = active_mask},
    {0},
};
