/* Makes a describing call on a file or on its placeholder. */
#include "describe.h"

NOINLINE static long describe_managed(struct subject subject, describer *call,
                                      const struct query *query) {
    struct answer answer;
    int attempts = 0, saved = errno;
    long result;
    subject.resolved = answer.path;
    do {
        int error = ask(&answer, DYAD_OP_STAT, 0, subject.dirfd, subject.path, subject.follow);
        if (error) return fail(error);
        errno = saved;
        if (answer.placeholder >= 0) {
            char link[DYAD_FD_LINK_MAX];
            struct subject placeholder = {AT_FDCWD, dyad_fd_link(answer.placeholder, link), true,
                                          true, answer.path, answer.inode};
            result = dyad_path_wants_directory(subject.path) ? fail(ENOTDIR)
                                                             : call(&placeholder, query);
            SYS(close, answer.placeholder);
            return result;
        }
        result = call(&subject, query);
    } while (result < 0 && lost_race(&answer, &attempts));
    return result;
}

long describe_path(int dirfd, const char *path, bool follow, describer *call, struct query query) {
    struct subject subject = {dirfd, path, follow, false, NULL, 0};
    return is_outside(dirfd, path) ? call(&subject, &query) : describe_managed(subject, call, &query);
}
