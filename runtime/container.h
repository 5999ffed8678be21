// The bytes of a .stair file. Numbers are little-endian.
//
//   header   magic (8 bytes), format version (u32), length of the feature list (u32), feature names between spaces
//   blobs    weights, PTX and cubins, each aligned to CONTAINER_ALIGNMENT
//   plan     a plan.Plan message
//   trailer  the plan's offset (u64), the XXH3-64 of every byte before this field (u64), end mark (8 bytes)
//
// The plan comes last so that a writer can stream weights without knowing them all.
#ifndef STAIR_RUNTIME_CONTAINER_H
#define STAIR_RUNTIME_CONTAINER_H

#include "plan.pb-c.h"
#include "support/file.h"

enum { CONTAINER_VERSION = 1, CONTAINER_ALIGNMENT = 256, CONTAINER_HEADER_BYTES = 16, CONTAINER_TRAILER_BYTES = 24 };

// Whether the file begins as an artifact does.
bool container_is_artifact(const struct mapped_file *file);
// Checks the header and the checksum, and finds the plan. Blobs must end at or before `*plan_offset`.
bool container_open(const struct mapped_file *file, size_t *plan_offset, size_t *plan_bytes, struct error *error);

struct container_writer;

// A container is container_begin, any number of container_add, and container_finish. Blobs added with neither make a
// plain file of aligned data.
struct container_writer *container_writer_create(struct arena *arena, struct output_file *output, struct error *error);
// `features` lists what a reader must support beyond version 1.
bool container_begin(struct container_writer *writer, const char *features);
// Returns NULL on failure. Bytes that were added before are stored once, and give the same blob.
Plan__Blob *container_add(struct container_writer *writer, const void *bytes, size_t size);
// Gives the bytes of a blob from `offset` on, as many as it likes, until its next call. NULL means failure.
typedef const void *container_piece(void *state, size_t offset, size_t *length);
// The same for a blob that is never whole in memory. Its pieces are asked for in order, once or twice over.
Plan__Blob *container_add_pieces(struct container_writer *writer, size_t size, container_piece *next, void *state);
bool container_finish(struct container_writer *writer, const Plan__Plan *plan);

#endif
