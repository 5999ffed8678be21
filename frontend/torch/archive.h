// The entries of a zip archive that lies in memory.
#ifndef STAIR_FRONTEND_TORCH_ARCHIVE_H
#define STAIR_FRONTEND_TORCH_ARCHIVE_H

#include "frontend/tensor/tensor.h"

struct archive_entry {
    const char *name;
    int64_t offset, stored_length, length;
    uint32_t checksum;
    bool is_deflated;
    const void *bytes; // Once read and checked.
};

struct archive {
    const unsigned char *bytes;
    size_t length;
    struct arena *arena;
    VECTOR(struct archive_entry *) entries;
    struct map by_name;
    // What an arena cannot release, and minizip's place in `bytes`.
    void *zip;
    uint64_t position;
};

// These fail through `builder`, of which they use only the error, the arena and the jump.

// Lists the entries. Call archive_close however that ends; the entries stay.
void archive_open(struct archive *archive, struct tensor_builder *builder);
void archive_close(struct archive *archive);
// An entry's content: in place unless it is deflated.
const void *archive_read(const struct archive *archive, struct tensor_builder *builder, struct archive_entry *entry);

#endif
