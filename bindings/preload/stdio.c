/* Streams and temporary files, which libc opens and closes out of our sight. */
#include <stdio.h>
#include <stdlib.h>

#include "writers.h"

/* The flags of open for a mode of fopen, or -1 if it is not one. */
static int flags_of(const char *mode) {
    int flags = mode[0] == 'r'   ? O_RDONLY
                : mode[0] == 'w' ? O_WRONLY | O_CREAT | O_TRUNC
                : mode[0] == 'a' ? O_WRONLY | O_CREAT | O_APPEND
                                 : -1;
    for (; flags >= 0 && *mode && *mode != ','; mode++) {
        if (*mode == '+') flags = (flags & ~O_ACCMODE) | O_RDWR;
        if (*mode == 'x') flags |= O_EXCL;
        if (*mode == 'e') flags |= O_CLOEXEC;
    }
    return flags;
}

/* Whether fdopen makes the very stream that fopen would. */
static bool suits_fdopen(const char *mode) {
    return !mode[strspn(mode, "rwbte")] || !strcmp(mode, "r+") || !strcmp(mode, "w+");
}

static FILE *stream_on(int fd, const char *mode) {
    FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);
    if (!stream && fd >= 0) SYS(close, fd);
    return stream;
}

/* fileno sets errno for a stream in memory. */
static int descriptor_of(FILE *stream) {
    int saved = errno, fd = stream ? fileno(stream) : -1;
    errno = saved;
    return fd;
}

struct stream_opening {
    const char *path, *mode;
    FILE *stream;
};

static int fopen_next(void *context, int growing) {
    struct stream_opening *o = context;
    return descriptor_of(o->stream = growing >= 0 ? stream_on(growing, o->mode) : NEXT(fopen)(o->path, o->mode));
}

EXPORT FILE *fopen(const char *path, const char *mode) {
    int fd, flags = flags_of(mode);
    if (!is_active() || !is_readable(path) || flags < 0) return NEXT(fopen)(path, mode);
    if (suits_fdopen(mode)) {
        if (open_outside(AT_FDCWD, path, flags, 0666, &fd)) return stream_on(fd, mode);
        if (is_immutable_open(flags)) return stream_on(open_immutable(AT_FDCWD, path, flags), mode);
    } else if (is_outside(AT_FDCWD, path)) {
        return NEXT(fopen)(path, mode);
    }
    struct stream_opening opening = {path, mode, NULL};
    open_with(AT_FDCWD, path, flags, fopen_next, &opening);
    return opening.stream;
}
ALIAS(fopen64, fopen);

static int fclose_next(void *stream) { return NEXT(fclose)(stream); }

EXPORT int fclose(FILE *stream) {
    if (!descriptor_writers.end) return fclose_next(stream);
    return close_with(descriptor_of(stream), fclose_next, stream);
}

/* Closes the stream's file and keeps the stream and its number. */
static int park_stream(void *stream) {
    int flushed = fflush(stream);
    return NEXT(freopen)("/dev/null", "r+", stream) ? flushed : -1;
}

/* A stream that failed to reopen is closed, and gets no second attempt. */
static int freopen_next(void *context, int growing) {
    struct stream_opening *o = context;
    int fd = o->stream ? descriptor_of(o->stream = NEXT(freopen)(growing >= 0 ? "/dev/null" : o->path, o->mode, o->stream))
                       : fail(ESTALE);
    if (growing < 0) return fd;
    if (fd >= 0) SYS(dup3, growing, fd, flags_of(o->mode) & O_CLOEXEC);
    SYS(close, growing);
    return fd;
}

EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream) {
    char present[DYAD_PATH_MAX];
    int saved = errno, fd = descriptor_of(stream), flags = flags_of(mode);
    if (!is_active() || flags < 0) return NEXT(freopen)(path, mode, stream);
    if (!path) {
        if (fd < 0 || dyad_fd_path(fd, present) || !dyad_stub_roles(&stub, present))
            return NEXT(freopen)(path, mode, stream);
        path = present;
    }
    if (writer_at(&descriptor_writers, fd)) close_with(fd, park_stream, stream);
    errno = saved;
    struct stream_opening opening = {path, mode, stream};
    if (open_with(AT_FDCWD, path, flags, freopen_next, &opening) >= 0) return opening.stream;
    if (opening.stream) {
        /* The service refused, and a failed freopen closes the old file too. */
        saved = errno;
        NEXT(freopen)("", "r", stream);
        errno = saved;
    }
    return NULL;
}
ALIAS(freopen64, freopen);

NOINLINE static int make_managed_temporary(char *template, int suffix, int flags) {
    struct answer answer;
    bool taken;
    int error = prepare_name(&answer, AT_FDCWD, template, &taken);
    if (error) return fail(error);
    int fd = NEXT(mkostemps)(template, suffix, flags);
    if (fd < 0 || !answer.managed || dyad_fd_path(fd, answer.path)) return fd;
    hold_descriptor(fd, answer.path);
    return fd;
}

static int make_temporary(char *template, int suffix, int flags) {
    return is_outside(AT_FDCWD, template) ? NEXT(mkostemps)(template, suffix, flags)
                                          : make_managed_temporary(template, suffix, flags);
}

EXPORT int mkstemp(char *template) { return make_temporary(template, 0, 0); }
ALIAS(mkstemp64, mkstemp);

EXPORT int mkostemp(char *template, int flags) { return make_temporary(template, 0, flags); }
ALIAS(mkostemp64, mkostemp);

EXPORT int mkstemps(char *template, int suffix) { return make_temporary(template, suffix, 0); }
ALIAS(mkstemps64, mkstemps);

EXPORT int mkostemps(char *template, int suffix, int flags) {
    return make_temporary(template, suffix, flags);
}
ALIAS(mkostemps64, mkostemps);
