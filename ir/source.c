// The files that `source` nodes read.
#include "ir/source.h"

#include "support/file.h"

#include <inttypes.h>

struct ir_source_file {
    struct ir_source_file *next;
    const char *path;
    struct mapped_file file;
};

const void *ir_source_map(struct ir_context *context, const char *file, int64_t offset, int64_t length,
                          struct error *error) {
    const char *path = ir_string(context, file);
    struct ir_source_file *source = context->source_files;
    while (source && source->path != path)
        source = source->next;
    if (!source) {
        source = ARENA_NEW(&context->arena, struct ir_source_file);
        if (!file_map(&source->file, path, error))
            return NULL;
        source->path = path;
        source->next = context->source_files;
        context->source_files = source;
    }
    size_t size = source->file.size;
    if (offset < 0 || length < 0 || (uint64_t)offset > size || (uint64_t)length > size - (uint64_t)offset) {
        error_set(error, "%s is too short: it has %zu bytes, but %" PRId64 " are needed at offset %" PRId64, path, size,
                  length, offset);
        return NULL;
    }
    return source->file.bytes + offset;
}

void ir_source_done(const struct ir_context *context, const void *bytes, int64_t length) {
    for (const struct ir_source_file *source = context->source_files; source; source = source->next) {
        size_t offset = (uintptr_t)bytes - (uintptr_t)source->file.bytes;
        if (offset < source->file.size)
            file_drop_pages(&source->file, offset, (size_t)length);
    }
}

const char *ir_source_path(const struct ir_context *context, int index) {
    const struct ir_source_file *source = context->source_files;
    for (; source && index > 0; index--)
        source = source->next;
    return source ? source->path : NULL;
}

int64_t ir_source_hash(const void *bytes, int64_t length) {
    return (int64_t)(hash_bytes(bytes, (size_t)length) >> 1);
}

void ir_sources_release(struct ir_context *context) {
    for (; context->source_files; context->source_files = context->source_files->next)
        file_unmap(&context->source_files->file);
}
