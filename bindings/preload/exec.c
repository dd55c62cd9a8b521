/* Running a program, which may be a managed file. */
#include <alloca.h>
#include <stdarg.h>
#include <stdlib.h>

#include "writers.h"

/* A search tries many places where the program will never be, so it does not
 * wait. It leaves the last place that it tried in `candidate`. */
static int bring_from_search_path(const char *name, char candidate[DYAD_PATH_MAX]) {
    const char *places = getenv("PATH");
    for (const char *rest = places ? places : "/bin:/usr/bin", *end; rest; rest = *end ? end + 1 : NULL) {
        end = strchrnul(rest, ':');
        struct text text = text_in(candidate, DYAD_PATH_MAX);
        text_add_bytes(&text, rest, (size_t)(end - rest));
        if (text.length) text_add(&text, "/");
        text_add(&text, name);
        if (text.cut) continue;
        int error = bring(AT_FDCWD, candidate, true, DYAD_FLAG_NO_WAIT);
        if (error && error != ENOENT && error != ENOTDIR) return error;
        if (!SYS(faccessat, AT_FDCWD, candidate, X_OK)) break;
    }
    return 0;
}

int bring_program(int dirfd, const char *path, bool search) {
    if (!is_active() || !path) return 0;
    if (!search || strchr(path, '/')) return bring(dirfd, path, true, 0);
    return bring_from_search_path(path, alloca(DYAD_PATH_MAX));
}

/* An empty path means the file that dirfd refers to. */
NOINLINE static void consider_witness(int dirfd, const char *path, bool search,
                                      char *const arguments[], char *const environment[]) {
    char found[DYAD_PATH_MAX];
    if (search && !strchr(path, '/')) {
        if (!bring_from_search_path(path, found)) exec_under_witness(found, arguments, environment);
    } else if (dirfd == AT_FDCWD) {
        exec_under_witness(path, arguments, environment);
    } else if (!(path[0] ? dyad_stub_resolve(dirfd, path, true, found) : dyad_fd_path(dirfd, found))) {
        exec_under_witness(found, arguments, environment);
    }
}

static int before_exec(int dirfd, const char *path, bool search, char *const arguments[],
                       char *const environment[]) {
    if (is_active() && !is_readable(path)) path = NULL;
    int error = path && path[0] ? bring_program(dirfd, path, search) : 0;
    if (error) return fail(error);
    release_before_exec();
    if (path && may_need_witness()) consider_witness(dirfd, path, search, arguments, environment);
    return 0;
}

static int after_failed_exec(int result) {
    hold_all_again();
    return result;
}

static int run(const char *path, bool search, char *const arguments[], char *const environment[]) {
    if (before_exec(AT_FDCWD, path, search, arguments, environment)) return -1;
    return after_failed_exec((search ? NEXT(execvpe) : NEXT(execve))(path, arguments, environment));
}

EXPORT int execve(const char *path, char *const arguments[], char *const environment[]) {
    return run(path, false, arguments, environment);
}

EXPORT int execv(const char *path, char *const arguments[]) {
    return run(path, false, arguments, environ);
}

EXPORT int execvpe(const char *path, char *const arguments[], char *const environment[]) {
    return run(path, true, arguments, environment);
}

EXPORT int execvp(const char *path, char *const arguments[]) {
    return run(path, true, arguments, environ);
}

EXPORT int execveat(int dirfd, const char *path, char *const arguments[], char *const environment[],
                    int flags) {
    if (before_exec(dirfd, path, false, arguments, environment)) return -1;
    return after_failed_exec((int)from_kernel(SYS(execveat, dirfd, path, arguments, environment, flags)));
}

EXPORT int fexecve(int fd, char *const arguments[], char *const environment[]) {
    before_exec(fd, "", false, arguments, environment);
    return after_failed_exec(NEXT(fexecve)(fd, arguments, environment));
}

static int run_listed(const char *path, bool search, bool has_environment, const char *first,
                      va_list more) {
    size_t count = 1;
    va_list counting;
    va_copy(counting, more);
    for (const char *argument = first; argument; argument = va_arg(counting, char *)) count++;
    va_end(counting);

    char **arguments = alloca(count * sizeof *arguments);
    arguments[0] = (char *)first;
    for (size_t i = 1; i < count; i++) arguments[i] = va_arg(more, char *);
    return run(path, search, arguments, has_environment ? va_arg(more, char **) : environ);
}

#define DEFINE_LISTED(name, search, has_environment) \
    EXPORT int name(const char *path, const char *first, ...) { \
        va_list more; \
        va_start(more, first); \
        int result = run_listed(path, search, has_environment, first, more); \
        va_end(more); \
        return result; \
    }

DEFINE_LISTED(execl, false, false)
DEFINE_LISTED(execlp, true, false)
DEFINE_LISTED(execle, false, true)
