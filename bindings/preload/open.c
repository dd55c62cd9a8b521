/* open and its relatives. */
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "writers.h"

/* A library behind us, such as a profiler, must still see every open. */
static bool next_is_libc;

static void *library_of(void *function) {
    Dl_info found;
    return dladdr(function, &found) ? found.dli_fbase : NULL;
}

void start_open(void) {
    void *libc = library_of(gnu_get_libc_version);
    next_is_libc = library_of(NEXT(open)) == libc && library_of(NEXT(fopen)) == libc;
}

static bool needs_mode(int flags) { return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE; }

/* openat2 rejects the unknown flags that open ignores. */
static bool suits_openat2(int flags) {
    enum {
        FOR_PATHS = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC,
        USUAL = FOR_PATHS | O_ACCMODE | O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_APPEND |
                O_NONBLOCK | O_SYNC | O_DIRECT | O_NOATIME,
    };
    return !(flags & ~(flags & O_PATH ? FOR_PATHS : USUAL));
}

/* pthread_cancel ends an open that blocks. With `links`, only the last
 * component may not be one. */
static int open_directly(int dirfd, const char *path, int flags, mode_t mode, bool links) {
    int type;
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    int result = links ? (int)SYS(openat, dirfd, path, flags | O_NOFOLLOW, mode)
                       : sys_open_linkless(dirfd, path, flags, flags & O_CREAT ? mode & 07777 : 0);
    pthread_setcanceltype(type, NULL);
    return result;
}

bool open_outside(int dirfd, const char *path, int flags, mode_t mode, int *fd) {
    if (!next_is_libc || !suits_openat2(flags)) return false;
    /* O_NOFOLLOW would change what these open. */
    bool plain = !(flags & (O_PATH | O_DIRECTORY)) && !dyad_path_wants_directory(path);
    bool through_links = plain && recall_outside_parent(dirfd, path);
    int result = -ELOOP;
    if (!through_links) {
        if (!seems_outside(dirfd, path)) return false;
        if (has_linkless_open()) result = open_directly(dirfd, path, flags, mode, false);
        through_links = result == -ELOOP && plain && learn_outside_parent(dirfd, path);
    }
    if (through_links) result = open_directly(dirfd, path, flags, mode, true);
    if (result == -ELOOP || result == -ENOSYS || result == -EPERM) return false;
    *fd = (int)from_kernel(result);
    return true;
}

static uint32_t request_flags(int flags) {
    if (flags & O_DIRECTORY) return DYAD_FLAG_READ | DYAD_FLAG_DIRECTORY | DYAD_FLAG_NO_WAIT;
    if (flags & O_PATH) return DYAD_FLAG_READ | DYAD_FLAG_NO_WAIT;
    int access = flags & O_ACCMODE;
    return (access != O_WRONLY ? DYAD_FLAG_READ : 0) |
           (access != O_RDONLY || flags & (O_CREAT | O_TRUNC) ? DYAD_FLAG_WRITE : 0) |
           (flags & O_CREAT ? DYAD_FLAG_CREATE : 0) | (flags & O_TRUNC ? DYAD_FLAG_TRUNCATE : 0) |
           (flags & O_APPEND ? APPENDS : 0) |
           (flags & O_CREAT && flags & O_EXCL ? DYAD_FLAG_EXCLUSIVE : 0);
}

int ask_to_open(struct answer *answer, int dirfd, const char *path, int flags, bool is_own) {
    bool follow = !(flags & O_NOFOLLOW) && !(flags & O_CREAT && flags & O_EXCL);
    uint32_t asked = request_flags(flags) | (is_own ? DYAD_FLAG_TAKES_STREAM : DYAD_FLAG_UNSEEN);
    int error = ask_stamped(answer, DYAD_OP_OPEN, asked, dirfd, path, follow, asked & DYAD_FLAG_WRITE ? dyad_open_begins() : 0);
    if (error || !(answer->outcome & DYAD_OUTCOME_TRACK)) dyad_open_ends(answer->stamp);
    if (error && answer->outcome & DYAD_OUTCOME_TRACK) release_unopened(answer->path);
    if (answer->outcome & DYAD_OUTCOME_STREAM && !(flags & O_CLOEXEC)) SYS(fcntl, answer->placeholder, F_SETFD, 0);
    return error;
}

NOINLINE int open_with(int dirfd, const char *path, int flags, int (*opener)(void *, int),
                       void *context) {
    struct answer answer;
    int fd, attempts = 0, saved = errno;
    do {
        int error = ask_to_open(&answer, dirfd, path, flags, true);
        if (error) return fail(error);
        errno = saved;
        fd = opener(context, answer.placeholder);
        if (!(answer.outcome & DYAD_OUTCOME_TRACK)) continue;
        if (fd >= 0) track_descriptor(fd, answer.path);
        dyad_open_ends(answer.stamp);
        if (fd < 0) release_unopened(answer.path);
    } while (fd < 0 && lost_race(&answer, &attempts));
    return fd;
}

struct opening {
    int dirfd;
    const char *path;
    int flags;
    mode_t mode;
};

static int open_next(void *context, int stream) {
    struct opening *o = context;
    if (stream >= 0) return stream;
    return o->dirfd == AT_FDCWD ? NEXT(open)(o->path, o->flags, o->mode)
                                : NEXT(openat)(o->dirfd, o->path, o->flags, o->mode);
}

int open_at(int dirfd, const char *path, int flags, mode_t mode) {
    struct opening opening = {dirfd, path, flags, mode};
    int fd;
    if (!is_active() || !is_readable(path)) return open_next(&opening, -1);
    if (open_outside(dirfd, path, flags, mode, &fd)) return fd;
    if (is_immutable_open(flags)) return open_immutable(dirfd, path, flags);
    return open_with(dirfd, path, flags, open_next, &opening);
}

#define MODE_AFTER(flags) \
    ({ \
        va_list more; \
        va_start(more, flags); \
        mode_t mode = needs_mode(flags) ? va_arg(more, mode_t) : 0; \
        va_end(more); \
        mode; \
    })

EXPORT int open(const char *path, int flags, ...) {
    return open_at(AT_FDCWD, path, flags, MODE_AFTER(flags));
}
ALIAS(open64, open);
ALIAS(__open, open);
ALIAS(__open64, open);

EXPORT int openat(int dirfd, const char *path, int flags, ...) {
    return open_at(dirfd, path, flags, MODE_AFTER(flags));
}
ALIAS(openat64, openat);

EXPORT int creat(const char *path, mode_t mode) {
    return open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}
ALIAS(creat64, creat);

/* The fortified forms abort a program that creates without a mode. */
EXPORT int __open_2(const char *path, int flags) {
    return needs_mode(flags) ? NEXT(__open_2)(path, flags) : open_at(AT_FDCWD, path, flags, 0);
}
ALIAS(__open64_2, __open_2);

EXPORT int __openat_2(int dirfd, const char *path, int flags) {
    return needs_mode(flags) ? NEXT(__openat_2)(dirfd, path, flags) : open_at(dirfd, path, flags, 0);
}
ALIAS(__openat64_2, __openat_2);
