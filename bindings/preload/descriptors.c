/* Closing and duplicating descriptors. */
#include <limits.h>
#include <stdarg.h>

#include "writers.h"

static int close_next(void *fd) { return NEXT(close)(*(int *)fd); }

int close_descriptor(int fd) { return close_with(fd, close_next, &fd); }

EXPORT int close(int fd) { return close_descriptor(fd); }
ALIAS(__close, close);

static void close_writers_in(unsigned first, unsigned last) {
    int saved = errno;
    forget_directories();
    for (unsigned fd = first; fd <= last && fd < (unsigned)descriptor_writers.end; fd++)
        if (writer_at(&descriptor_writers, (int)fd)) close_descriptor((int)fd);
    errno = saved;
}

EXPORT int close_range(unsigned first, unsigned last, int flags) {
    if (!flags) close_writers_in(first, last);
    return (int)from_kernel(SYS(close_range, first, last, flags));
}

static bool close_if_from(int dirfd, const char *name, void *first) {
    int fd = number_in(name);
    if (name[0] != '.' && fd >= *(int *)first && fd != dirfd) SYS(close, fd);
    return false;
}

/* A program that probes for this finds ours, even where glibc has none. */
EXPORT void closefrom(int first) {
    close_writers_in(first < 0 ? 0 : (unsigned)first, UINT_MAX);
    if (HAS_NEXT(closefrom)) NEXT(closefrom)(first);
    else find_in_directory("/proc/thread-self/fd", close_if_from, &first);
}

static int note_duplicate(int original, int duplicate) {
    struct writer *writer = writer_at(&descriptor_writers, original);
    if (writer && duplicate >= 0 && owns_writers() && id_of_descriptor(duplicate) == writer->file)
        track_descriptor(duplicate, writer->path);
    return duplicate;
}

EXPORT int dup(int fd) { return note_duplicate(fd, NEXT(dup)(fd)); }

struct replacement {
    int original, target, flags, result;
};

static int replace_next(void *context) {
    struct replacement *r = context;
    return r->result = r->flags ? NEXT(dup3)(r->original, r->target, r->flags)
                                : NEXT(dup2)(r->original, r->target);
}

/* As in the kernel, a failure to close the target does not fail the call. */
static int replace(int original, int target, int flags) {
    struct replacement replacement = {original, target, flags, -1};
    forget_descriptor(target);
    if (!writer_at(&descriptor_writers, target) || flags & ~O_CLOEXEC ||
        SYS(fcntl, original, F_GETFD) < 0)
        return note_duplicate(original, replace_next(&replacement));
    int saved = errno;
    close_with(target, replace_next, &replacement);
    if (replacement.result >= 0) errno = saved;
    return note_duplicate(original, replacement.result);
}

EXPORT int dup2(int original, int target) {
    return original == target ? NEXT(dup2)(original, target) : replace(original, target, 0);
}
ALIAS(__dup2, dup2);

EXPORT int dup3(int original, int target, int flags) {
    return original == target ? fail(EINVAL) : replace(original, target, flags);
}

EXPORT int fcntl(int fd, int command, ...) {
    va_list more;
    va_start(more, command);
    void *argument = va_arg(more, void *);
    va_end(more);
    int error = command == F_SETFL && !((long)argument & O_APPEND) ? announce_rewrite(fd) : 0;
    if (error) return fail(error);
    int result = NEXT(fcntl)(fd, command, argument);
    return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? note_duplicate(fd, result) : result;
}
ALIAS(fcntl64, fcntl);
ALIAS(__fcntl, fcntl);
