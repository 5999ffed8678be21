// Global allocations, and the record of which of their bytes have been written.
#include "emulator/machine/memory.h"

#include <stdlib.h>
#include <string.h>

// An allocation starts just below a 4 GiB boundary, so 32-bit pointer arithmetic shows, and is aligned no further than
// the driver promises.
#define REGION_OFFSET ((UINT64_C(1) << 32) - 256)

enum { PAGE_BYTES = 1 << MEMORY_PAGE_BITS };

bool memory_create(struct memory *memory, bool check) {
    *memory = (struct memory){.next_stamp = STAMP_SETTLED + 1, .check = check};
    memory->regions = (struct allocation **)calloc(MEMORY_REGIONS, sizeof *memory->regions);
    return memory->regions;
}

static void release(struct allocation *allocation) {
    free(allocation->bytes);
    free(allocation->stamps);
    free(allocation->pages);
    free(allocation);
}

void memory_destroy(struct memory *memory) {
    for (uint32_t i = 0; i < memory->regions_used; i++)
        if (memory->regions[i])
            release(memory->regions[i]);
    free((void *)memory->regions);
    *memory = (struct memory){0};
}

// Regions are taken in rotation, so a stale pointer stays invalid for as long as possible.
static bool take_region(struct memory *memory, uint32_t *region) {
    for (uint32_t tried = 0; tried < MEMORY_REGIONS; tried++) {
        *region = memory->next_region++ % MEMORY_REGIONS;
        if (!memory->regions[*region])
            return true;
    }
    return false;
}

struct allocation *memory_allocate(struct memory *memory, uint64_t size) {
    uint32_t region = 0;
    if (!size || size > MEMORY_CAPACITY - memory->allocated || !take_region(memory, &region))
        return NULL;
    struct allocation *allocation = calloc(1, sizeof *allocation);
    if (!allocation)
        return NULL;
    allocation->base = WINDOW_GLOBAL + ((uint64_t)region << MEMORY_REGION_BITS) + REGION_OFFSET;
    allocation->size = size;
    allocation->bytes = malloc(size);
    if (memory->check) {
        allocation->stamps = calloc(size, sizeof *allocation->stamps);
        allocation->pages = calloc(size / PAGE_BYTES + 1, sizeof *allocation->pages);
    }
    if (!allocation->bytes || (memory->check && !(allocation->stamps && allocation->pages))) {
        release(allocation);
        return NULL;
    }
    memset(allocation->bytes, POISON, size);
    memory->regions[region] = allocation;
    memory->allocated += size;
    if (region >= memory->regions_used)
        memory->regions_used = region + 1;
    return allocation;
}

void memory_free(struct memory *memory, struct allocation *allocation) {
    memory->regions[(allocation->base - WINDOW_GLOBAL) >> MEMORY_REGION_BITS] = NULL;
    memory->allocated -= allocation->size;
    release(allocation);
}

static uint64_t page_end(uint64_t offset, uint64_t limit) {
    uint64_t end = (offset / PAGE_BYTES + 1) * PAGE_BYTES;
    return end < limit ? end : limit;
}

void memory_mark_written(struct allocation *allocation, uint64_t offset, uint64_t size) {
    for (uint64_t at = offset; allocation->stamps && at < offset + size; at = page_end(at, offset + size)) {
        uint64_t page = at / PAGE_BYTES, end = page_end(at, offset + size);
        if (at % PAGE_BYTES == 0 && end == page_end(at, allocation->size))
            allocation->pages[page].filled = 1;
        if (allocation->pages[page].filled)
            continue;
        for (uint64_t i = at; i < end; i++)
            allocation->stamps[i] = STAMP_SETTLED;
    }
}

uint64_t memory_written_prefix(const struct allocation *allocation, uint64_t offset, uint64_t size) {
    for (uint64_t at = offset; allocation->stamps && at < offset + size; at = page_end(at, offset + size)) {
        if (allocation->pages[at / PAGE_BYTES].filled)
            continue;
        for (uint64_t i = at, end = page_end(at, offset + size); i < end; i++)
            if (allocation->stamps[i] == STAMP_UNWRITTEN)
                return i - offset;
    }
    return size;
}

void memory_finish_page(struct allocation *allocation, uint64_t page) {
    uint32_t unwritten = 0;
    for (uint64_t i = page * PAGE_BYTES, end = page_end(i, allocation->size); i < end; i++)
        unwritten |= allocation->stamps[i] == STAMP_UNWRITTEN;
    allocation->pages[page].filled |= !unwritten;
}

void memory_settle(struct memory *memory) {
    for (uint32_t region = 0; region < memory->regions_used; region++) {
        const struct allocation *allocation = memory->regions[region];
        for (uint64_t at = 0; allocation && at < allocation->size; at += PAGE_BYTES) {
            uint64_t end = atomic_exchange(&allocation->pages[at / PAGE_BYTES].last_launch, 0)
                               ? page_end(at, allocation->size)
                               : at;
            for (uint64_t i = at; i < end; i++)
                if (allocation->stamps[i] != STAMP_UNWRITTEN)
                    allocation->stamps[i] = STAMP_SETTLED;
        }
    }
    memory->next_stamp = STAMP_SETTLED + 1;
}
