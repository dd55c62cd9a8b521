/* An array that grows without a lock or the heap, and never moves. */
#ifndef DYAD_PRELOAD_TABLE_H
#define DYAD_PRELOAD_TABLE_H

#include <sys/mman.h>

#include "preload.h"

enum { TABLE_CHUNK = 1024, TABLE_CHUNKS = 1024 };

struct table {
    _Atomic int end; /* past the highest index ever made */
    char *_Atomic chunks[TABLE_CHUNKS];
};

static inline void *map_memory(size_t size) {
    long memory = SYS(mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory < 0 ? NULL : (void *)memory;
}

/* NULL if nothing near that index was ever made. */
static inline void *table_find(struct table *table, int index, size_t size) {
    if (index < 0 || index >= table->end) return NULL;
    char *chunk = table->chunks[index / TABLE_CHUNK];
    return chunk ? chunk + (size_t)(index % TABLE_CHUNK) * size : NULL;
}

/* New elements are zero. NULL if there is no room. */
static inline void *table_make(struct table *table, int index, size_t size) {
    if (index < 0 || index >= TABLE_CHUNK * TABLE_CHUNKS) return NULL;
    char *_Atomic *chunk = &table->chunks[index / TABLE_CHUNK];
    if (!*chunk) {
        char *none = NULL, *fresh = map_memory(TABLE_CHUNK * size);
        if (fresh && !atomic_compare_exchange_strong(chunk, &none, fresh))
            SYS(munmap, fresh, TABLE_CHUNK * size);
    }
    int end = table->end;
    while (end <= index && !atomic_compare_exchange_weak(&table->end, &end, index + 1)) {}
    return table_find(table, index, size);
}

#endif
