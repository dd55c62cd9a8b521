/* Calls that change a file without writing to it. Another node's mode and time are
 * set by that node. For anything else the file is fetched first, and its entry follows. */
#include <sys/time.h>
#include <sys/xattr.h>
#include <time.h>
#include <utime.h>

#include "../stub/names.h"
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

/* What SET_ATTRIBUTES is sent. The kernel is left to refuse a setting that is not valid. */
struct setting {
    bool valid;
    int64_t mode, mtime;
};

static struct setting mode_setting(mode_t mode) { return (struct setting){true, mode & 07777, 0}; }

static struct setting time_setting(const struct timespec *mtime) {
    enum { BILLION = 1000000000 };
    struct timespec now;
    if (mtime && mtime->tv_nsec == UTIME_OMIT) return (struct setting){true, DYAD_SETS_NOTHING, 0};
    if (!mtime || mtime->tv_nsec == UTIME_NOW) {
        SYS(clock_gettime, CLOCK_REALTIME, &now);
        mtime = &now;
    }
    bool valid = mtime->tv_nsec >= 0 && mtime->tv_nsec < BILLION && mtime->tv_sec >= 0 &&
                 mtime->tv_sec < INT64_MAX / BILLION;
    return (struct setting){valid, DYAD_SETS_TIME, valid ? mtime->tv_sec * BILLION + mtime->tv_nsec : 0};
}

static struct setting timeval_setting(const struct timeval times[2]) {
    if (!times) return time_setting(NULL);
    bool valid = times[1].tv_usec >= 0 && times[1].tv_usec < 1000000;
    return time_setting(&(struct timespec){times[1].tv_sec, valid ? times[1].tv_usec * 1000 : -1});
}

/* Returns whether the service has dealt with the call, and then sets *result. */
NOINLINE static bool set_at_owner(int dirfd, const char *path, bool follow, struct setting setting, int *result) {
    char resolved[DYAD_PATH_MAX];
    struct dyad_call call = {.op = DYAD_OP_SET_ATTRIBUTES, .a = setting.mode, .b = setting.mtime};
    if (!setting.valid || dyad_path_wants_directory(path)) return false;
    int error = dyad_stub_change_name(&stub, &call, dirfd, path, follow, resolved);
    end_windows();
    *result = result_of(error);
    return error || !(call.outcome & DYAD_OUTCOME_DECLINED);
}

#define SET_PATH(dirfd, file, follow, setting, call) \
    ({ \
        int result; \
        is_outside(dirfd, file)                                 ? (call) \
        : set_at_owner(dirfd, file, follow, setting, &result) ? result \
                                                                : CHANGE_PATH(dirfd, file, follow, call); \
    })

/* A writer's close will publish the change anyway. */
static int after_descriptor_change(int result, int fd) {
    char path[DYAD_PATH_MAX];
    if (result || !is_active() || writer_at(&descriptor_writers, fd) || dyad_fd_path(fd, path) ||
        !dyad_stub_roles(&stub, path))
        return result;
    return result_of(tell(DYAD_OP_CHANGED, 0, path));
}

EXPORT int chmod(const char *path, mode_t mode) {
    return SET_PATH(AT_FDCWD, path, true, mode_setting(mode), NEXT(chmod)(path, mode));
}

EXPORT int lchmod(const char *path, mode_t mode) {
    return SET_PATH(AT_FDCWD, path, false, mode_setting(mode), NEXT(lchmod)(path, mode));
}

EXPORT int fchmodat(int dirfd, const char *path, mode_t mode, int flags) {
    return SET_PATH(dirfd, path, follows(flags), mode_setting(mode), NEXT(fchmodat)(dirfd, path, mode, flags));
}

EXPORT int fchmod(int fd, mode_t mode) { return after_descriptor_change(NEXT(fchmod)(fd, mode), fd); }

EXPORT int utime(const char *path, const struct utimbuf *times) {
    return SET_PATH(AT_FDCWD, path, true, time_setting(times ? &(struct timespec){.tv_sec = times->modtime} : NULL),
                    NEXT(utime)(path, times));
}

EXPORT int utimes(const char *path, const struct timeval times[2]) {
    return SET_PATH(AT_FDCWD, path, true, timeval_setting(times), NEXT(utimes)(path, times));
}

EXPORT int lutimes(const char *path, const struct timeval times[2]) {
    return SET_PATH(AT_FDCWD, path, false, timeval_setting(times), NEXT(lutimes)(path, times));
}

EXPORT int futimesat(int dirfd, const char *path, const struct timeval times[2]) {
    if (!path) return after_descriptor_change(NEXT(futimesat)(dirfd, path, times), dirfd);
    return SET_PATH(dirfd, path, true, timeval_setting(times), NEXT(futimesat)(dirfd, path, times));
}

EXPORT int utimensat(int dirfd, const char *path, const struct timespec times[2], int flags) {
    return SET_PATH(dirfd, path, follows(flags), time_setting(times ? &times[1] : NULL),
                    NEXT(utimensat)(dirfd, path, times, flags));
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
