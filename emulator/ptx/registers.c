// Lays out a kernel's register file. Most PTX registers live within one basic block; those share rows, which keeps a
// warp's file in the host's cache.
#include "emulator/isa/isa.h"
#include "emulator/ptx/parser.h"

struct lifetime {
    int block, last; // the basic block of its first mention (0 if there is none), and the index of its last
    bool lasting, watched, placed;
    uint32_t offset;
};

struct layout {
    struct parser *parser;
    struct lifetime *lifetimes;
    VECTOR(uint32_t) free_rows[2]; // narrow and wide
    uint32_t next_predicate, predicates_left;
};

static void mention(struct lifetime *lifetime, int block, int index, bool overwrites) {
    lifetime->lasting |= lifetime->block ? lifetime->block != block : !overwrites;
    if (!lifetime->block)
        lifetime->block = block;
    lifetime->last = index;
}

// A block may be left in the middle, since a value that is dead outside the block is dead there too.
static void find_lifetimes(struct layout *layout) {
    const struct kernel_builder *builder = &layout->parser->builder;
    bool *is_target = ARENA_ARRAY(&layout->parser->scratch, bool, builder->code.count);
    for (int i = 0; i < builder->label_uses.count; i++) {
        const struct label_use *use = &builder->label_uses.items[i];
        if (use->kind == USE_BRANCH)
            is_target[builder->code.items[use->index].target] = true;
        else if (use->kind == USE_TABLE_ENTRY)
            is_target[builder->kernel->switches.items[use->index]] = true;
    }
    for (int index = 0, block = 1; index < builder->code.count; index++) {
        const struct instruction *instruction = &builder->code.items[index];
        block += is_target[index];
        for (int i = instruction->operand_count - 1; i >= 0; i--)
            mention(&layout->lifetimes[instruction->operands[i].offset], block, index,
                    i < instruction->output_count && !instruction->guarded);
    }
}

// Watches the registers that wgmma uses, and those that plain moves copy them to.
static void find_watched(struct layout *layout) {
    const struct kernel_builder *builder = &layout->parser->builder;
    enum { MAX_PASSES = 8 };
    bool grown = builder->kernel->uses_async_proxy;
    for (int pass = 0; grown && pass < MAX_PASSES; pass++) {
        grown = false;
        for (int index = 0; index < builder->code.count; index++) {
            const struct instruction *instruction = &builder->code.items[index];
            int count = wgmma_register_count(instruction);
            if (move_is_copy(instruction) && layout->lifetimes[instruction->operands[1].offset].watched)
                count = 1;
            for (int i = 0; i < count; i++) {
                struct lifetime *lifetime = &layout->lifetimes[instruction->operands[i].offset];
                if (instruction->operands[i].constant)
                    continue;
                grown |= !lifetime->watched;
                lifetime->watched = lifetime->lasting = true;
            }
        }
    }
}

static uint32_t extend_file(struct layout *layout, uint32_t bytes) {
    struct kernel *kernel = layout->parser->builder.kernel;
    kernel->file_bytes += bytes;
    return kernel->file_bytes - bytes;
}

static uint32_t take_row(struct layout *layout, int bits, bool reusable) {
    if (bits == 1) {
        if (!layout->predicates_left) {
            layout->next_predicate = extend_file(layout, ROW_BYTES);
            layout->predicates_left = LANES;
        }
        return layout->next_predicate + 4 * --layout->predicates_left;
    }
    bool wide = bits == 64;
    if (reusable && layout->free_rows[wide].count)
        return layout->free_rows[wide].items[--layout->free_rows[wide].count];
    return extend_file(layout, ROW_BYTES << wide);
}

static uint32_t place(struct layout *layout, uint32_t number) {
    struct parser *parser = layout->parser;
    const struct virtual_register *description = &parser->builder.registers.items[number];
    struct lifetime *lifetime = &layout->lifetimes[number];
    if (lifetime->placed)
        return lifetime->offset;
    lifetime->placed = true;
    lifetime->offset = take_row(layout, description->bits, !lifetime->lasting);
    if (description->special)
        VECTOR_PUSH(&parser->program->arena, &parser->builder.kernel->presets,
                    (struct preset){description->special, description->bits, lifetime->offset, description->value});
    return lifetime->offset;
}

// Rows are freed only after all of an instruction's are taken, so a result shares a row with no other register.
static void place_operands(struct layout *layout, struct instruction *instruction, int index) {
    if (instruction->guarded)
        instruction->guard = place(layout, instruction->guard);
    for (int i = 0; i < instruction->operand_count; i++)
        place(layout, instruction->operands[i].offset);
    for (int i = 0; i < instruction->operand_count; i++) {
        struct operand *operand = &instruction->operands[i];
        struct lifetime *lifetime = &layout->lifetimes[operand->offset];
        operand->offset = lifetime->offset;
        instruction->watched |= lifetime->watched && !wgmma_register_count(instruction);
        if (!lifetime->lasting && lifetime->last == index && operand->bits != 1) {
            lifetime->last = -1;
            VECTOR_PUSH(&layout->parser->scratch, &layout->free_rows[operand->bits == 64], lifetime->offset);
        }
    }
}

void parser_allocate_registers(struct parser *parser) {
    struct kernel_builder *builder = &parser->builder;
    struct kernel *kernel = builder->kernel;
    struct layout layout = {parser, ARENA_ARRAY(&parser->scratch, struct lifetime, builder->registers.count)};
    find_lifetimes(&layout);
    find_watched(&layout);
    for (int index = 0; index < builder->code.count; index++)
        place_operands(&layout, &builder->code.items[index], index);
    for (int index = builder->code.count - 2; index >= 0 && parser->options->accelerate; index--) {
        struct instruction *instruction = &builder->code.items[index];
        if (vector_can_streak(instruction))
            instruction->streak = (uint8_t)(instruction[1].streak % UINT8_MAX + 1);
    }
    kernel->code.items =
        ARENA_COPY(&parser->program->arena, struct instruction, builder->code.items, builder->code.count);
    kernel->code.count = kernel->code.capacity = builder->code.count;
}
