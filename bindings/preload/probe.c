/* The other calls that look at a path without opening it. */
#include <stdlib.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "describe.h"
#include "versions.h"

static long call_access(const struct subject *s, const struct query *q) {
    int flags = flags_for(s, q->flags);
    return s->dirfd == AT_FDCWD && !flags ? NEXT(access)(s->path, q->mode)
                                          : NEXT(faccessat)(s->dirfd, s->path, q->mode, flags);
}

static int access_at(int dirfd, const char *path, int mode, int flags) {
    return (int)describe_path(dirfd, path, follows(flags), call_access,
                              (struct query){.mode = mode, .flags = flags});
}

EXPORT int faccessat(int dirfd, const char *path, int mode, int flags) {
    return access_at(dirfd, path, mode, flags);
}

EXPORT int access(const char *path, int mode) { return access_at(AT_FDCWD, path, mode, 0); }

static long call_euidaccess(const struct subject *s, const struct query *q) {
    return NEXT(euidaccess)(s->path, q->mode);
}

EXPORT int euidaccess(const char *path, int mode) {
    return (int)describe_path(AT_FDCWD, path, true, call_euidaccess, (struct query){.mode = mode});
}
ALIAS(eaccess, euidaccess);

static long call_readlink(const struct subject *s, const struct query *q) {
    return s->is_placeholder ? fail(EINVAL) : NEXT(readlinkat)(s->dirfd, s->path, q->buffer, q->size);
}

static ssize_t read_link_at(int dirfd, const char *path, char *target, size_t size) {
    return describe_path(dirfd, path, false, call_readlink,
                         (struct query){.buffer = target, .size = size});
}

EXPORT ssize_t readlink(const char *path, char *target, size_t size) {
    return read_link_at(AT_FDCWD, path, target, size);
}

EXPORT ssize_t readlinkat(int dirfd, const char *path, char *target, size_t size) {
    return read_link_at(dirfd, path, target, size);
}

_Noreturn void __chk_fail(void);

EXPORT ssize_t __readlink_chk(const char *path, char *target, size_t size, size_t room) {
    if (size > room) __chk_fail();
    return read_link_at(AT_FDCWD, path, target, size);
}

EXPORT ssize_t __readlinkat_chk(int dirfd, const char *path, char *target, size_t size, size_t room) {
    if (size > room) __chk_fail();
    return read_link_at(dirfd, path, target, size);
}

static long call_realpath(const struct subject *s, const struct query *q) {
    char **real = q->buffer, *given = *real;
    char *found = !s->is_placeholder ? NEXT_NEW(realpath)(s->path, given)
                  : given      ? strcpy(given, s->resolved)
                               : strdup(s->resolved);
    if (found) *real = found;
    return found ? 0 : -1;
}

static char *real_path(const char *path, char *real) {
    long result = describe_path(AT_FDCWD, path, true, call_realpath, (struct query){.buffer = &real});
    return result ? NULL : real;
}

/* The old version differs only in that it does not allocate. */
EXPORT char *realpath_old(const char *path, char *real) {
    return real ? real_path(path, real) : NEXT_OLD(realpath)(path, NULL);
}

EXPORT char *realpath_new(const char *path, char *real) { return real_path(path, real); }
EXPORT_VERSIONS(realpath);

EXPORT char *canonicalize_file_name(const char *path) { return real_path(path, NULL); }

EXPORT char *__realpath_chk(const char *path, char *real, size_t room) {
    if (room < DYAD_PATH_MAX) __chk_fail();
    return real_path(path, real);
}

static long call_chdir(const struct subject *s, const struct query *q) {
    (void)q;
    return NEXT(chdir)(s->path);
}

EXPORT int chdir(const char *path) {
    int result = (int)describe_path(AT_FDCWD, path, true, call_chdir, (struct query){0});
    forget_directories();
    return result;
}

EXPORT int fchdir(int fd) {
    int result = NEXT(fchdir)(fd);
    forget_directories();
    return result;
}

static long call_statfs(const struct subject *s, const struct query *q) {
    return NEXT(statfs)(s->path, q->buffer);
}

EXPORT int statfs(const char *path, struct statfs *status) {
    return (int)describe_path(AT_FDCWD, path, true, call_statfs, (struct query){.buffer = status});
}
ALIAS(statfs64, statfs);

static long call_statvfs(const struct subject *s, const struct query *q) {
    return NEXT(statvfs)(s->path, q->buffer);
}

EXPORT int statvfs(const char *path, struct statvfs *status) {
    return (int)describe_path(AT_FDCWD, path, true, call_statvfs, (struct query){.buffer = status});
}
ALIAS(statvfs64, statvfs);

static long call_pathconf(const struct subject *s, const struct query *q) {
    return NEXT(pathconf)(s->path, q->mode);
}

EXPORT long pathconf(const char *path, int name) {
    return describe_path(AT_FDCWD, path, true, call_pathconf, (struct query){.mode = name});
}

static long call_getxattr(const struct subject *s, const struct query *q) {
    return (s->follow ? NEXT(getxattr) : NEXT(lgetxattr))(s->path, q->name, q->buffer, q->size);
}

EXPORT ssize_t getxattr(const char *path, const char *name, void *value, size_t size) {
    return describe_path(AT_FDCWD, path, true, call_getxattr,
                         (struct query){.name = name, .buffer = value, .size = size, .reads = READS_ATTRIBUTES});
}

EXPORT ssize_t lgetxattr(const char *path, const char *name, void *value, size_t size) {
    return describe_path(AT_FDCWD, path, false, call_getxattr,
                         (struct query){.name = name, .buffer = value, .size = size, .reads = READS_ATTRIBUTES});
}

static long call_listxattr(const struct subject *s, const struct query *q) {
    return (s->follow ? NEXT(listxattr) : NEXT(llistxattr))(s->path, q->buffer, q->size);
}

EXPORT ssize_t listxattr(const char *path, char *names, size_t size) {
    return describe_path(AT_FDCWD, path, true, call_listxattr,
                         (struct query){.buffer = names, .size = size, .reads = READS_ATTRIBUTES});
}

EXPORT ssize_t llistxattr(const char *path, char *names, size_t size) {
    return describe_path(AT_FDCWD, path, false, call_listxattr,
                         (struct query){.buffer = names, .size = size, .reads = READS_ATTRIBUTES});
}
