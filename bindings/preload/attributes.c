/* Calls that change a file without writing to it: it is fetched first, and
 * its entry follows. */
#include <sys/time.h>
#include <sys/xattr.h>
#include <utime.h>

#include "writers.h"

/* Gives the value of `call`, made between the two requests. */
#define CHANGE_PATH(dirfd, file, follow, call) \
    ({ \
        struct answer name; \
        name.managed = false; \
        int error = is_outside(dirfd, file) ? 0 \
                                            : ask(&name, DYAD_OP_OPEN, \
                                                  DYAD_FLAG_READ | DYAD_FLAG_NO_WAIT, dirfd, file, follow); \
        error ? fail(error) : after_path_change(call, &name); \
    })

static int after_path_change(int result, const struct answer *name) {
    return result || !name->managed ? result : result_of(tell(DYAD_OP_CHANGED, 0, name->path));
}

/* A writer's close will publish the change anyway. */
static int after_descriptor_change(int result, int fd) {
    char path[DYAD_PATH_MAX];
    if (result || !is_active() || writer_at(&descriptor_writers, fd) || dyad_fd_path(fd, path) ||
        !dyad_stub_roles(&stub, path))
        return result;
    return result_of(tell(DYAD_OP_CHANGED, 0, path));
}

EXPORT int chmod(const char *path, mode_t mode) {
    return CHANGE_PATH(AT_FDCWD, path, true, NEXT(chmod)(path, mode));
}

EXPORT int lchmod(const char *path, mode_t mode) {
    return CHANGE_PATH(AT_FDCWD, path, false, NEXT(lchmod)(path, mode));
}

EXPORT int fchmodat(int dirfd, const char *path, mode_t mode, int flags) {
    return CHANGE_PATH(dirfd, path, follows(flags), NEXT(fchmodat)(dirfd, path, mode, flags));
}

EXPORT int fchmod(int fd, mode_t mode) { return after_descriptor_change(NEXT(fchmod)(fd, mode), fd); }

EXPORT int utime(const char *path, const struct utimbuf *times) {
    return CHANGE_PATH(AT_FDCWD, path, true, NEXT(utime)(path, times));
}

EXPORT int utimes(const char *path, const struct timeval times[2]) {
    return CHANGE_PATH(AT_FDCWD, path, true, NEXT(utimes)(path, times));
}

EXPORT int lutimes(const char *path, const struct timeval times[2]) {
    return CHANGE_PATH(AT_FDCWD, path, false, NEXT(lutimes)(path, times));
}

EXPORT int futimesat(int dirfd, const char *path, const struct timeval times[2]) {
    if (!path) return after_descriptor_change(NEXT(futimesat)(dirfd, path, times), dirfd);
    return CHANGE_PATH(dirfd, path, true, NEXT(futimesat)(dirfd, path, times));
}

EXPORT int utimensat(int dirfd, const char *path, const struct timespec times[2], int flags) {
    return CHANGE_PATH(dirfd, path, follows(flags), NEXT(utimensat)(dirfd, path, times, flags));
}

EXPORT int futimens(int fd, const struct timespec times[2]) {
    return after_descriptor_change(NEXT(futimens)(fd, times), fd);
}

EXPORT int futimes(int fd, const struct timeval times[2]) {
    return after_descriptor_change(NEXT(futimes)(fd, times), fd);
}

/* Owners and extended attributes do not travel, but the file must be here to
 * take them, and an access list sets its mode too. */
EXPORT int chown(const char *path, uid_t user, gid_t group) {
    return CHANGE_PATH(AT_FDCWD, path, true, NEXT(chown)(path, user, group));
}

EXPORT int lchown(const char *path, uid_t user, gid_t group) {
    return CHANGE_PATH(AT_FDCWD, path, false, NEXT(lchown)(path, user, group));
}

EXPORT int fchownat(int dirfd, const char *path, uid_t user, gid_t group, int flags) {
    return CHANGE_PATH(dirfd, path, follows(flags), NEXT(fchownat)(dirfd, path, user, group, flags));
}

EXPORT int setxattr(const char *path, const char *key, const void *value, size_t size, int flags) {
    return CHANGE_PATH(AT_FDCWD, path, true, NEXT(setxattr)(path, key, value, size, flags));
}

EXPORT int lsetxattr(const char *path, const char *key, const void *value, size_t size, int flags) {
    return CHANGE_PATH(AT_FDCWD, path, false, NEXT(lsetxattr)(path, key, value, size, flags));
}

EXPORT int removexattr(const char *path, const char *key) {
    return CHANGE_PATH(AT_FDCWD, path, true, NEXT(removexattr)(path, key));
}

EXPORT int lremovexattr(const char *path, const char *key) {
    return CHANGE_PATH(AT_FDCWD, path, false, NEXT(lremovexattr)(path, key));
}

/* It is a write: the process is a writer for as long as the call takes. */
NOINLINE static int truncate_managed(const char *path, off_t length) {
    struct answer name;
    uint32_t flags = DYAD_FLAG_WRITE | DYAD_FLAG_NO_WAIT;
    int error = ask(&name, DYAD_OP_OPEN, flags, AT_FDCWD, path, true);
    int result = error ? fail(error) : NEXT(truncate)(path, length);
    if (!(name.outcome & DYAD_OUTCOME_TRACK)) return result;
    if (result) release_unopened(name.path);
    if (result || is_written_here(id_of_path(name.path))) return result;
    if (!length) owe_exit();
    return result_of(tell(DYAD_OP_RELEASE, 0, name.path));
}

EXPORT int truncate(const char *path, off_t length) {
    return is_outside(AT_FDCWD, path) ? NEXT(truncate)(path, length) : truncate_managed(path, length);
}
ALIAS(truncate64, truncate);
