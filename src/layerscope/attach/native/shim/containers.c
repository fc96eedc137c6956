#include "shim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void append(Buffer *buffer, const void *data, size_t size) {
    if (buffer->failed || !size) return;
    if (buffer->size + size > buffer->capacity) {
        size_t capacity = 2 * (buffer->size + size);
        char *grown = capacity <= 2 * MESSAGE_RING_BYTES ? realloc(buffer->data, capacity) : NULL;
        if (!grown) {
            buffer->failed = true;
            return;
        }
        buffer->data = grown;
        buffer->capacity = capacity;
    }
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
}

void append_text(Buffer *buffer, const char *text) { append(buffer, text, strlen(text) + 1); }

void append_field(Buffer *buffer, const char *key, const char *value) {
    append_text(buffer, key);
    append_text(buffer, value ? value : "");
}

void append_number(Buffer *buffer, const char *key, int64_t value) {
    char text[24];
    snprintf(text, sizeof text, "%lld", (long long)value);
    append_field(buffer, key, text);
}

void free_buffer(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}

typedef struct Entry {
    const void *key;
    void *value;
    struct Entry *next;
} Entry;

/* The link that leads to the key's entry, or the empty link at the end of its bucket. */
static Entry **link_to(Map *map, const void *key) {
    Entry **link = &map->buckets[((uintptr_t)key * 0x9E3779B97F4A7C15u >> 32) % COUNT(map->buckets)];
    while (*link && (*link)->key != key) link = &(*link)->next;
    return link;
}

bool map_put(Map *map, const void *key, void *value) {
    lock();
    Entry **link = link_to(map, key), *entry = *link ? *link : calloc(1, sizeof *entry);
    if (entry) {
        entry->key = key;
        entry->value = value;
        *link = entry;
    }
    unlock();
    return entry;
}

void *map_get(Map *map, const void *key) {
    lock();
    Entry *entry = *link_to(map, key);
    void *value = entry ? entry->value : NULL;
    unlock();
    return value;
}

void *map_get_or_add(Map *map, const void *key, size_t size) {
    void *value = map_get(map, key);
    if (value || ((value = calloc(1, size)) && map_put(map, key, value))) return value;
    free(value);
    return NULL;
}

void *map_take(Map *map, const void *key) {
    lock();
    Entry **link = link_to(map, key), *entry = *link;
    void *value = entry ? entry->value : NULL;
    if (entry) *link = entry->next;
    unlock();
    free(entry);
    return value;
}

void *map_find(Map *map, bool (*wanted)(void *value)) {
    void *found = NULL;
    lock();
    for (size_t at = 0; at < COUNT(map->buckets); at++)
        for (Entry *entry = map->buckets[at]; entry && !found; entry = entry->next)
            if (wanted(entry->value)) found = entry->value;
    unlock();
    return found;
}
