/* A shared writable mapping keeps a file unfinished after its descriptor has gone. */
#include <stdarg.h>

#include "writers.h"

/* Marks a record that is being filled. No real file has this ID. */
enum { CLAIMED = LEAVING };

struct range {
    uintptr_t start, end;
};

static struct range pages_of(const void *address, size_t length) {
    uintptr_t mask = (uintptr_t)getpagesize() - 1;
    return (struct range){(uintptr_t)address, ((uintptr_t)address + length + mask) & ~mask};
}

static void add_mapping(struct range range, file_id file, const char *path) {
    struct writer *writer;
    for (int i = 0; (writer = table_make(&mapping_writers, i, sizeof *writer)); i++) {
        file_id unused = 0;
        if (!atomic_compare_exchange_strong(&writer->file, &unused, CLAIMED)) continue;
        writer->start = range.start;
        writer->end = range.end;
        if (set_writer(writer, file, path)) return;
        writer->file = 0;
        break;
    }
    owe_exit();
}

static bool overlaps(const struct writer *writer, struct range range) {
    return writer && !(writer->file & LEAVING) && writer->start < range.end && range.start < writer->end;
}

static struct writer *find_overlap(struct range range) {
    for (int i = 0; i < mapping_writers.end; i++) {
        struct writer *writer = writer_at(&mapping_writers, i);
        if (overlaps(writer, range)) return writer;
    }
    return NULL;
}

/* A call that takes pages away. It returns false if it failed. */
struct unmapping {
    bool (*call)(struct unmapping *);
    void *address, *result;
    size_t length, new_length;
    int protection, flags, fd;
    off_t offset;
    void *new_address;
    bool moves;
};

/* Each level of the recursion looks after one mapping in the range; the
 * deepest makes the call. */
NOINLINE static bool unmap_writer(struct writer *writer, struct range gone, struct unmapping *u) {
    char path[DYAD_PATH_MAX];
    file_id file = writer->file;
    bool named = locate_mapping(writer, path);
    writer->file = file | LEAVING;
    struct writer *other = find_overlap(gone);
    if (!(other ? unmap_writer(other, gone, u) : u->call(u))) {
        writer->file = file;
        return false;
    }
    if (writer->start < gone.start) add_mapping((struct range){writer->start, gone.start}, file, path);
    if (writer->end > gone.end) add_mapping((struct range){gone.end, writer->end}, file, path);
    if (u->moves) add_mapping(pages_of(u->result, u->new_length), file, path);
    writer->file = 0;
    if (!is_written_here(file) && dyad_stub_roles(&stub, path))
        tell(DYAD_OP_RELEASE, named ? 0 : DYAD_FLAG_FAILED, path);
    return true;
}

static void *unmap(struct unmapping *u) {
    struct range gone = pages_of(u->address, u->length);
    struct writer *writer = find_overlap(gone);
    doubt_memory(u->address);
    if (writer && owns_writers()) unmap_writer(writer, gone, u);
    else u->call(u);
    return u->result;
}

/* An allocator maps memory while it starts, when dlsym might call it again. */
static bool is_early(void) { return !has_started_with_program; }

static bool mmap_next(struct unmapping *u) {
    u->result = is_early() ? (void *)from_kernel(SYS(mmap, u->address, u->length, u->protection,
                                                     u->flags, u->fd, u->offset))
                           : NEXT(mmap)(u->address, u->length, u->protection, u->flags, u->fd,
                                        u->offset);
    return u->result != MAP_FAILED;
}

static bool munmap_next(struct unmapping *u) {
    long result = is_early() ? from_kernel(SYS(munmap, u->address, u->length))
                             : NEXT(munmap)(u->address, u->length);
    u->result = result ? MAP_FAILED : NULL;
    return !result;
}

static bool mremap_next(struct unmapping *u) {
    u->result = is_early() ? (void *)from_kernel(SYS(mremap, u->address, u->length, u->new_length,
                                                     u->flags, u->new_address))
                           : NEXT(mremap)(u->address, u->length, u->new_length, u->flags,
                                          u->new_address);
    return u->result != MAP_FAILED;
}

/* Stores through a mapping do not always change a file's times. */
static void report_writable(const char *path) {
    tell(DYAD_OP_HOLD, DYAD_FLAG_WRITE | DYAD_FLAG_MAPPED, path);
}

NOINLINE static void hold_mapping(struct range range, int protection, int fd,
                                  struct writer *descriptor) {
    char path[DYAD_PATH_MAX];
    file_id file = id_of_descriptor(fd);
    if (file != descriptor->file || !owns_writers() || !locate_descriptor(fd, descriptor, path) ||
        !dyad_stub_roles(&stub, path))
        return;
    add_mapping(range, file, path);
    if (protection & PROT_WRITE) report_writable(path);
}

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
    struct unmapping u = {.call = mmap_next, .address = address, .length = length,
                          .protection = protection, .flags = flags, .fd = fd, .offset = offset};
    if (flags & MAP_FIXED) unmap(&u);
    else mmap_next(&u);

    /* Without PROT_WRITE it counts too: mprotect can add that. */
    bool shared = flags & MAP_SHARED && !(flags & MAP_ANONYMOUS);
    struct writer *descriptor = shared ? writer_at(&descriptor_writers, fd) : NULL;
    if (descriptor && u.result != MAP_FAILED)
        hold_mapping(pages_of(u.result, length), protection, fd, descriptor);
    return u.result;
}
ALIAS(mmap64, mmap);

NOINLINE static void report_unprotected(const struct writer *writer) {
    char path[DYAD_PATH_MAX];
    if (locate_mapping(writer, path) && dyad_stub_roles(&stub, path)) report_writable(path);
}

EXPORT int mprotect(void *address, size_t length, int protection) {
    if (!(protection & PROT_READ)) doubt_memory(address);
    int result = is_early() ? (int)from_kernel(SYS(mprotect, address, length, protection))
                            : NEXT(mprotect)(address, length, protection);
    struct range range = pages_of(address, length);
    for (int i = 0; !result && protection & PROT_WRITE && i < mapping_writers.end; i++) {
        struct writer *writer = writer_at(&mapping_writers, i);
        if (overlaps(writer, range)) report_unprotected(writer);
    }
    return result;
}

EXPORT int munmap(void *address, size_t length) {
    struct unmapping u = {.call = munmap_next, .address = address, .length = length};
    return unmap(&u) == MAP_FAILED ? -1 : 0;
}

EXPORT void *mremap(void *address, size_t length, size_t new_length, int flags, ...) {
    struct unmapping u = {.call = mremap_next, .address = address, .length = length,
                          .new_length = new_length, .flags = flags, .moves = true};
    va_list more;
    va_start(more, flags);
    if (flags & ~MREMAP_MAYMOVE) u.new_address = va_arg(more, void *);
    va_end(more);
    return unmap(&u);
}
