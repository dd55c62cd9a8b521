/* Keeps the markers of conflict.h. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "conflict.h"

#include "internal.h"

/* DYAD_RUN has a line "PID MARKER" for each. This moves *line on to the next. */
static int next_run(const char **line, const char **marker, size_t *length) {
    int pid = 0;
    const char *at = *line, *end = strchrnul(at, '\n');
    for (; *at >= '0' && *at <= '9' && pid < 1 << 24; at++) pid = 10 * pid + (*at - '0');
    *line = *end ? end + 1 : NULL;
    if (*at != ' ') return 0;
    *marker = at + 1;
    *length = (size_t)(end - *marker);
    return pid;
}

__attribute__((noinline)) static int open_marker(const char *marker, size_t length, int flags) {
    char path[DYAD_PATH_MAX];
    struct text text = text_in(path, sizeof path);
    text_add_bytes(&text, marker, length);
    int fd = text.cut ? -1 : (int)SYS(openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd >= 0 && !(flags & O_CREAT)) SYS(unlinkat, AT_FDCWD, path, 0);
    return fd;
}

void dyad_conflict_note(const struct dyad_stub *stub, const char *path) {
    for (const char *line = dyad_stub_setting(stub, "DYAD_RUN"), *marker; line;) {
        size_t length;
        int fd = next_run(&line, &marker, &length) ? open_marker(marker, length, O_WRONLY | O_CREAT | O_EXCL) : -1;
        if (fd < 0) continue;
        if (path) SYS(write, fd, path, strlen(path));
        SYS(close, fd);
    }
}

__attribute__((noinline)) static void print_marker(int fd) {
    char path[DYAD_PATH_MAX];
    long length = SYS(read, fd, path, sizeof path - 1);
    path[length > 0 ? length : 0] = 0;
    dyad_stub_print(path[0] ? path : "a file", ": the command has failed, since another node's change came first and "
                    "its own was not published: see `dyad status`, and run it again", NULL);
}

/* Only the service can tell whether a note is of a stream that is still open. */
__attribute__((noinline)) static bool has_failed_stream(struct dyad_stub *stub, const char *marker, size_t length) {
    char path[DYAD_PATH_MAX];
    struct text note = text_in(path, sizeof path);
    text_add_bytes(&note, marker, length);
    text_add(&note, DYAD_STREAM_NOTE_SUFFIX);
    if (note.cut || SYS(faccessat, AT_FDCWD, path, F_OK)) return false;
    struct dyad_call call = {.op = DYAD_OP_STREAM_ERROR, .rest = marker, .rest_length = length};
    return dyad_stub_call(stub, &call);
}

bool dyad_conflict_take(struct dyad_stub *stub, bool print) {
    bool found = false;
    for (const char *line = dyad_stub_setting(stub, "DYAD_RUN"), *marker; line;) {
        size_t length;
        int pid = next_run(&line, &marker, &length);
        if (!pid || pid != sys_getpid()) continue;
        if (has_failed_stream(stub, marker, length)) found = true;
        int fd = open_marker(marker, length, O_RDONLY);
        if (fd < 0) continue;
        if (print && !found) print_marker(fd);
        SYS(close, fd);
        found = true;
    }
    return found;
}
