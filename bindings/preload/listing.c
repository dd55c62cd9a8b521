/* Merges the service's listing with the one on disk. */
#include "listing.h"

#include <limits.h>

/* Leaves room past the end: callers copy a whole struct dirent. */
static char *reserve(struct buffer *buffer, size_t size) {
    size_t needed = buffer->length + size + sizeof(struct dirent);
    if (needed > buffer->capacity) {
        size_t capacity = (2 * needed + 0xffff) & ~(size_t)0xffff;
        long memory = buffer->bytes
                          ? SYS(mremap, buffer->bytes, buffer->capacity, capacity, MREMAP_MAYMOVE)
                          : (long)map_memory(capacity);
        if (memory <= 0) return NULL;
        buffer->bytes = (char *)memory;
        buffer->capacity = capacity;
    }
    return buffer->bytes + buffer->length;
}

static void free_buffer(struct buffer *buffer) {
    if (buffer->bytes) SYS(munmap, buffer->bytes, buffer->capacity);
    *buffer = (struct buffer){0};
}

void free_listing(struct listing *listing) {
    free_buffer(&listing->records);
    listing->position = 0;
}

/* The service's records, each a type byte, a name and NUL, and an index of them. */
struct published {
    struct buffer records, index;
    size_t count, slots;
};

static int collect(void *context, const void *bytes, size_t length) {
    struct buffer *records = context;
    if (!bytes) records->length = 0;
    if (!length) return 0;
    char *end = reserve(records, length);
    if (!end) return ENOMEM;
    memcpy(end, bytes, length);
    memset(end + length, 0, 2);
    records->length += length;
    return 0;
}

static char *next_record(char *record) { return record + 1 + strlen(record + 1) + 1; }

static uint64_t hash_name(const char *name) {
    uint64_t hash = 1;
    while (*name) hash = mix(hash, (unsigned char)*name++);
    return hash;
}

static char **slot_for(const struct published *published, const char *name) {
    char **slots = (char **)published->index.bytes;
    size_t i = hash_name(name) % published->slots;
    while (slots[i] && strcmp(slots[i] + 1, name)) i = (i + 1) % published->slots;
    return &slots[i];
}

static int build_index(struct published *published) {
    char *first = published->records.bytes;
    size_t length = published->records.length;
    for (size_t at = 0; at < length; at = (size_t)(next_record(first + at) - first)) published->count++;
    published->slots = 2 * published->count + 1;
    if (!reserve(&published->index, published->slots * sizeof(char *))) return ENOMEM;
    for (size_t at = 0; at < length; at = (size_t)(next_record(first + at) - first))
        *slot_for(published, first + at + 1) = first + at;
    return 0;
}

static int add_entry(struct buffer *records, const char *name, unsigned char type, ino_t inode) {
    size_t length = strlen(name);
    if (type == DYAD_TYPE_HIDDEN || !length || length > NAME_MAX || starts_with(name, DYAD_TEMP_PREFIX))
        return 0;
    size_t size = (offsetof(struct dirent, d_name) + length + 8) & ~(size_t)7;
    struct dirent *entry = (struct dirent *)reserve(records, size);
    if (!entry) return ENOMEM;
    records->length += size;
    entry->d_ino = inode;
    entry->d_off = (off_t)records->length;
    entry->d_reclen = (unsigned short)size;
    entry->d_type = type;
    memcpy(entry->d_name, name, length + 1);
    return 0;
}

/* Where both have a name, the service knows its type; it is then marked as done. */
static int add_from_disk(struct buffer *records, int fd, const struct published *published) {
    enum { BATCH = 32 << 10 };
    struct buffer batch = {0};
    if (!reserve(&batch, BATCH)) return ENOMEM;
    long size = SYS(lseek, fd, 0, SEEK_SET);
    int error = 0;
    while (!error && size >= 0 && (size = SYS(getdents64, fd, batch.bytes, BATCH)) > 0) {
        for (long at = 0; !error && at < size;) {
            struct dirent *entry = (struct dirent *)(batch.bytes + at);
            char *record = *slot_for(published, entry->d_name);
            error = add_entry(records, entry->d_name, record ? (unsigned char)*record : entry->d_type,
                              entry->d_ino);
            if (record) *record = (char)DYAD_TYPE_HIDDEN;
            at += entry->d_reclen;
        }
    }
    free_buffer(&batch);
    return error ? error : size < 0 && size != -ENOENT ? (int)-size : 0;
}

/* A file that is not here has no inode, but programs skip an entry without one. */
static int add_the_rest(struct buffer *records, const struct published *published) {
    char *first = published->records.bytes;
    int error = 0;
    for (size_t at = 0; !error && at < published->records.length;
         at = (size_t)(next_record(first + at) - first)) {
        const char *name = first + at + 1;
        if (*slot_for(published, name) == first + at)
            error = add_entry(records, name, (unsigned char)first[at], hash_name(name) >> 1 | 1);
    }
    return error;
}

/* Follows the descriptor's directory if it is renamed meanwhile, for its path may then be another's. */
static int ask_for_listing(struct buffer *records, int fd, char *path, ino_t inode) {
    enum { MAX_ATTEMPTS = 100, MAX_IN_ONE_PLACE = 8 };
    for (int attempts = 0, in_one_place = 0; attempts < MAX_ATTEMPTS; attempts++) {
        struct dyad_call call = {.op = DYAD_OP_LIST, .path = path, .on_data = collect, .context = records};
        records->length = 0;
        int error = dyad_stub_call(&stub, &call);
        if (error ? error != ENOENT && error != ENOTDIR : !call.value || (ino_t)call.value == inode) return error;
        uint64_t asked = hash_name(path);
        if (dyad_fd_path(fd, path) || !dyad_stub_roles(&stub, path)) return records->length = 0, 0;
        /* It may have been renamed back. Or the service has other storage, with other inodes. */
        if (hash_name(path) == asked && ++in_one_place == MAX_IN_ONE_PLACE) return error;
    }
    return ESTALE;
}

int load_listing(struct listing *listing, int fd, char *path) {
    struct published published = {0};
    listing->records.length = listing->position = 0;
    SYS(fstat, fd, &listing->directory);
    end_windows();
    int error = ask_for_listing(&published.records, fd, path, listing->directory.st_ino);
    if (!error) error = build_index(&published);
    if (!error) error = add_from_disk(&listing->records, fd, &published);
    if (!error) error = add_the_rest(&listing->records, &published);
    free_buffer(&published.records);
    free_buffer(&published.index);
    if (error) free_listing(listing);
    return error;
}
