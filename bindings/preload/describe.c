/* Makes a describing call on a file or on its placeholder. */
#include "describe.h"

/* Returns false if the service must be asked after all. The directory stands in
 * for a file that is not here, so the kernel still checks the other arguments. */
static bool describe_glimpsed(struct subject subject, const struct glimpse *glimpse, const char *directory,
                              describer *call, const struct query *query, long *result) {
    if (glimpse->file.outcome == DYAD_OUTCOME_PUBLISHED)
        return (*result = call(&subject, query)) >= 0 || errno != ENOENT;
    if (glimpse->file.outcome != DYAD_OUTCOME_PLACEHOLDER ||
        (query->reads == READS_ATTRIBUTES && !(glimpse->is_plain && glimpse->file.mode & S_IRUSR)))
        return false;
    subject.path = directory;
    subject.glimpse = glimpse;
    *result = call(&subject, query);
    return true;
}

NOINLINE static long describe_managed(struct subject subject, describer *call,
                                      const struct query *query) {
    struct answer answer;
    struct glimpse glimpse = {0};
    int attempts = 0, saved = errno;
    long result;
    if (query->reads != READS_FILE) {
        int error = look_through_window(subject.dirfd, subject.path, &glimpse, answer.path);
        if (error) return fail(error);
        if (describe_glimpsed(subject, &glimpse, answer.path, call, query, &result)) return result;
    }
    subject.resolved = answer.path;
    do {
        int error = glimpse.is_entry
                        ? ask_about_entry(&answer, subject.dirfd, subject.path, subject.follow)
                        : ask(&answer, DYAD_OP_STAT, 0, subject.dirfd, subject.path, subject.follow);
        if (error) return fail(error);
        errno = saved;
        if (answer.placeholder >= 0) {
            char link[DYAD_FD_LINK_MAX];
            struct subject placeholder = {AT_FDCWD, dyad_fd_link(answer.placeholder, link), true,
                                          true, answer.path, answer.inode, NULL};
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
    struct subject subject = {dirfd, path, follow, false, NULL, 0, NULL};
    return is_outside(dirfd, path) ? call(&subject, &query) : describe_managed(subject, call, &query);
}
