/* The calls by which a descriptor with O_APPEND can change bytes that are there.
 *
 * The close of a file that was only appended to sums only the new bytes, so the
 * service must hear of these first. It hears of mappings anyway. */
#include <sys/uio.h>

#include "writers.h"

#ifndef RWF_NOAPPEND
#define RWF_NOAPPEND 0x20
#endif

NOINLINE static int report(int fd, const struct writer *writer) {
    char path[DYAD_PATH_MAX];
    if (!locate_descriptor(fd, writer, path) || !dyad_stub_roles(&stub, path)) return 0;
    return tell(DYAD_OP_HOLD, DYAD_FLAG_REWRITES, path);
}

int announce_rewrite(int fd) {
    struct writer *writer = writer_at(&descriptor_writers, fd);
    return writer && write_flags_of(fd) & APPENDS ? report(fd, writer) : 0;
}

EXPORT int ftruncate(int fd, off_t length) {
    int error = announce_rewrite(fd);
    return error ? fail(error) : NEXT(ftruncate)(fd, length);
}
ALIAS(ftruncate64, ftruncate);

EXPORT int fallocate(int fd, int mode, off_t offset, off_t length) {
    int error = mode & ~FALLOC_FL_KEEP_SIZE ? announce_rewrite(fd) : 0;
    return error ? fail(error) : NEXT(fallocate)(fd, mode, offset, length);
}
ALIAS(fallocate64, fallocate);

EXPORT ssize_t pwritev2(int fd, const struct iovec *parts, int count, off_t offset, int flags) {
    int error = flags & RWF_NOAPPEND ? announce_rewrite(fd) : 0;
    return error ? fail(error) : NEXT(pwritev2)(fd, parts, count, offset, flags);
}
ALIAS(pwritev64v2, pwritev2);
