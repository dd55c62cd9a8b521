/* stat and its relatives. */
#include "describe.h"

/* A placeholder has no blocks, which would make tar and cp take it for one big hole. */
static int64_t blocks_for(int64_t size) { return (size + 4095) / 4096 * 8; }

static struct timespec time_of(int64_t nanoseconds) {
    enum { SECOND = 1000000000 };
    int64_t rest = nanoseconds % SECOND;
    return (struct timespec){nanoseconds / SECOND - (rest < 0), rest < 0 ? rest + SECOND : rest};
}

/* These turn a directory's status into that of a file in it. */
static void stat_from(const struct glimpse *glimpse, struct stat *status) {
    status->st_ino = glimpse->inode;
    status->st_mode = glimpse->file.mode;
    status->st_uid = glimpse->user;
    status->st_gid = glimpse->group;
    status->st_size = glimpse->file.size;
    status->st_atim = status->st_mtim = status->st_ctim = time_of(glimpse->file.mtime);
}

static void statx_from(const struct glimpse *glimpse, struct statx *status) {
    struct timespec time = time_of(glimpse->file.mtime);
    status->stx_ino = glimpse->inode;
    status->stx_mode = (uint16_t)glimpse->file.mode;
    status->stx_uid = glimpse->user;
    status->stx_gid = glimpse->group;
    status->stx_size = (uint64_t)glimpse->file.size;
    status->stx_attributes = 0;
    status->stx_atime = status->stx_mtime = status->stx_ctime = status->stx_btime =
        (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

/* Before glibc 2.33 there is no fstatat to call. */
static long call_stat(const struct subject *s, const struct query *q) {
    struct stat *status = q->buffer;
    int flags = flags_for(s, q->flags);
    long result = !HAS_NEXT(fstatat) ? from_kernel(SYS(newfstatat, s->dirfd, s->path, status, flags))
                  : s->dirfd != AT_FDCWD || flags & ~AT_SYMLINK_NOFOLLOW
                      ? NEXT(fstatat)(s->dirfd, s->path, status, flags)
                  : flags ? NEXT(lstat)(s->path, status)
                          : NEXT(stat)(s->path, status);
    if (!result && s->glimpse) stat_from(s->glimpse, status);
    if (!result && (s->is_placeholder || s->glimpse)) {
        if (s->inode) status->st_ino = s->inode;
        status->st_nlink = 1;
        status->st_blocks = blocks_for(status->st_size);
    }
    return result;
}

int stat_at(int dirfd, const char *path, struct stat *status, int flags) {
    return (int)describe_path(dirfd, path, follows(flags), call_stat,
                              (struct query){.buffer = status, .flags = flags, .reads = READS_STATUS});
}

EXPORT int stat(const char *path, struct stat *status) { return stat_at(AT_FDCWD, path, status, 0); }
ALIAS(stat64, stat);

EXPORT int lstat(const char *path, struct stat *status) {
    return stat_at(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
ALIAS(lstat64, lstat);

EXPORT int fstatat(int dirfd, const char *path, struct stat *status, int flags) {
    return stat_at(dirfd, path, status, flags);
}
ALIAS(fstatat64, fstatat);

static int stat_descriptor(int fd, struct stat *status) {
    int result = HAS_NEXT(fstat) ? NEXT(fstat)(fd, status) : (int)from_kernel(SYS(fstat, fd, status));
    if (!result && S_ISDIR(status->st_mode)) steady_directory(fd, status);
    return result;
}

EXPORT int fstat(int fd, struct stat *status) { return stat_descriptor(fd, status); }
ALIAS(fstat64, fstat);

/* What programs built before glibc 2.33 call. There is one layout on 64-bit systems. */
EXPORT int __fxstatat(int layout, int dirfd, const char *path, struct stat *status, int flags) {
    (void)layout;
    return stat_at(dirfd, path, status, flags);
}
ALIAS(__fxstatat64, __fxstatat);

EXPORT int __fxstat(int layout, int fd, struct stat *status) {
    (void)layout;
    return stat_descriptor(fd, status);
}
ALIAS(__fxstat64, __fxstat);

EXPORT int __xstat(int layout, const char *path, struct stat *status) {
    (void)layout;
    return stat_at(AT_FDCWD, path, status, 0);
}
ALIAS(__xstat64, __xstat);

EXPORT int __lxstat(int layout, const char *path, struct stat *status) {
    (void)layout;
    return stat_at(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
ALIAS(__lxstat64, __lxstat);

static long call_statx(const struct subject *s, const struct query *q) {
    struct statx *status = q->buffer;
    long result = NEXT(statx)(s->dirfd, s->path, flags_for(s, q->flags), (unsigned)q->mode, status);
    if (!result && s->glimpse) statx_from(s->glimpse, status);
    if (!result && (s->is_placeholder || s->glimpse)) {
        if (s->inode) status->stx_ino = s->inode;
        status->stx_nlink = 1;
        status->stx_blocks = (uint64_t)blocks_for((int64_t)status->stx_size);
    }
    return result;
}

EXPORT int statx(int dirfd, const char *path, int flags, unsigned mask, struct statx *status) {
    struct query query = {.buffer = status, .flags = flags, .mode = (int)mask, .reads = READS_STATUS};
    return (int)describe_path(dirfd, path, follows(flags), call_statx, query);
}
