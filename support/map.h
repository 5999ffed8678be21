// A hash map from byte strings to pointers, in an arena. It cannot be iterated, so its order never reaches an output.
#ifndef STAIR_SUPPORT_MAP_H
#define STAIR_SUPPORT_MAP_H

#include "support/arena.h"

#include <stdint.h>

struct map_entry;

// Start with {.arena = ...}.
struct map {
    struct arena *arena;
    struct map_entry *entries;
    size_t count, capacity;
};

uint64_t hash_bytes(const void *bytes, size_t length);

// Returns NULL for a key that is absent.
void *map_get(const struct map *map, const void *key, size_t length);
// Copies the key, and replaces any value that it had.
void map_put(struct map *map, const void *key, size_t length, const void *value);

void *map_get_string(const struct map *map, const char *key);
void map_put_string(struct map *map, const char *key, const void *value);
void *map_get_pointer(const struct map *map, const void *key);
void map_put_pointer(struct map *map, const void *key, const void *value);

#endif
