/* Asking the kernel where a relative path starts, or where its links lead, costs
 * more than the open, so the answer is cached for one short interval, a burst.
 * This process's own chdir or rename empties the cache. A burst is too short for
 * the program to have another process rename a directory meanwhile. */
#include <time.h>

#include "writers.h"

enum { BURST_SHIFT = 17 /* 131 microseconds */, ENTRIES = 8, LONGEST_PATH = 496 };

/* A sequence lock: readers check that `edition` is even and stays the same. A
 * writer that finds it odd leaves its result uncached. */
struct entry {
    _Atomic unsigned edition;
    unsigned size;
    uint64_t key;
    char path[LONGEST_PATH];
};

static struct entry entries[ENTRIES];
static _Atomic uint64_t moves, recalled_descriptors, outside_parents[ENTRIES];
static _Atomic bool has_outside_parents;

void forget_directories(void) { moves++; }

static uint64_t bit_of(int fd) { return UINT64_C(1) << (unsigned)fd % 64; }

void forget_descriptor(int fd) {
    if (!(recalled_descriptors & bit_of(fd))) return;
    recalled_descriptors &= ~bit_of(fd);
    forget_directories();
}

static uint64_t key_of(int dirfd) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t key = mix(mix(mix(1, moves), (uint64_t)now.tv_sec), (uint64_t)now.tv_nsec >> BURST_SHIFT);
    return mix(key, (unsigned)dirfd);
}

static bool read_entry(struct entry *entry, uint64_t key, char *path) {
    unsigned edition = atomic_load_explicit(&entry->edition, memory_order_acquire);
    if (edition % 2 || entry->key != key) return false;
    memcpy(path, entry->path, entry->size);
    atomic_thread_fence(memory_order_acquire);
    return atomic_load_explicit(&entry->edition, memory_order_relaxed) == edition;
}

static void write_entry(struct entry *entry, uint64_t key, const char *path) {
    size_t size = strlen(path) + 1;
    unsigned edition = entry->edition & ~1u;
    if (size > LONGEST_PATH || !atomic_compare_exchange_strong(&entry->edition, &edition, edition + 1))
        return;
    entry->key = key;
    entry->size = (unsigned)size;
    memcpy(entry->path, path, size);
    entry->edition = edition + 2;
}

bool recall_directory(int dirfd, char path[DYAD_PATH_MAX]) {
    uint64_t key = key_of(dirfd);
    struct entry *entry = &entries[key % ENTRIES];
    if (read_entry(entry, key, path)) return true;
    if (dirfd != AT_FDCWD) recalled_descriptors |= bit_of(dirfd);
    if (dyad_fd_path(dirfd, path)) return false;
    /* The child of a vfork has its own working directory. */
    if (owns_writers()) write_entry(entry, key, path);
    return true;
}

/* 0 if the path has one component. */
static uint64_t key_of_parent(int dirfd, const char *path) {
    const char *slash = strrchr(path, '/');
    if (!slash) return 0;
    uint64_t key = key_of(dirfd);
    while (path <= slash) key = key * 1000003 + (unsigned char)*path++;
    return key;
}

NOINLINE bool learn_outside_parent(int dirfd, const char *path) {
    char parent[LONGEST_PATH], resolved[DYAD_PATH_MAX];
    uint64_t key = key_of_parent(dirfd, path);
    if (!key || !owns_writers()) return false;
    struct text text = text_in(parent, sizeof parent);
    text_add_bytes(&text, path, (size_t)(strrchr(path, '/') + 1 - path));
    if (text.cut || dyad_stub_resolve(dirfd, parent, true, resolved) || is_related(resolved)) return false;
    outside_parents[key % ENTRIES] = key;
    has_outside_parents = true;
    return true;
}

bool recall_outside_parent(int dirfd, const char *path) {
    uint64_t key = has_outside_parents ? key_of_parent(dirfd, path) : 0;
    return key && outside_parents[key % ENTRIES] == key;
}
