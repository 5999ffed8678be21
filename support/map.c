// A hash map from byte strings to pointers, with linear probing.
#include "support/map.h"

#include <string.h>

struct map_entry {
    uint64_t hash;
    const void *key;
    size_t length;
    const void *value;
};

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 29);
}

uint64_t hash_bytes(const void *bytes, size_t length) {
    const unsigned char *at = bytes;
    uint64_t hash = length, word = 0;
    for (; length >= sizeof word; at += sizeof word, length -= sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = mix(hash, word);
    }
    for (word = 0; length; length--)
        word = word << 8 | at[length - 1];
    return mix(mix(hash, word), 0);
}

static struct map_entry *find(const struct map *map, uint64_t hash, const void *key, size_t length) {
    for (size_t at = hash;; at++) {
        struct map_entry *entry = &map->entries[at & (map->capacity - 1)];
        if (!entry->key ||
            (entry->hash == hash && entry->length == length && (!length || !memcmp(entry->key, key, length))))
            return entry;
    }
}

static void grow(struct map *map) {
    struct map old = *map;
    map->capacity = old.capacity ? 4 * old.capacity : 16;
    map->entries = ARENA_ARRAY(map->arena, struct map_entry, map->capacity);
    for (size_t i = 0; i < old.capacity; i++) {
        const struct map_entry *entry = &old.entries[i];
        if (entry->key)
            *find(map, entry->hash, entry->key, entry->length) = *entry;
    }
}

void *map_get(const struct map *map, const void *key, size_t length) {
    return map->count ? (void *)find(map, hash_bytes(key, length), key, length)->value : NULL;
}

void map_put(struct map *map, const void *key, size_t length, const void *value) {
    if (3 * map->count >= 2 * map->capacity)
        grow(map);
    uint64_t hash = hash_bytes(key, length);
    struct map_entry *entry = find(map, hash, key, length);
    if (!entry->key) {
        *entry = (struct map_entry){hash, arena_copy(map->arena, key, length, 1), length, NULL};
        map->count++;
    }
    entry->value = value;
}

void *map_get_string(const struct map *map, const char *key) {
    return map_get(map, key, strlen(key));
}

void map_put_string(struct map *map, const char *key, const void *value) {
    map_put(map, key, strlen(key), value);
}

void *map_get_pointer(const struct map *map, const void *key) {
    return map_get(map, (const void *)&key, sizeof key);
}

void map_put_pointer(struct map *map, const void *key, const void *value) {
    map_put(map, (const void *)&key, sizeof key, value);
}
