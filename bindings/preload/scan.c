/* scandir and glob, whose own directory reads we would not see. */
#include <glob.h>
#include <stdlib.h>

#include "listing.h"
#include "versions.h"

static int compare_entries(const void *a, const void *b, void *order) {
    return ((entry_order *)order)((const struct dirent **)a, (const struct dirent **)b);
}

static bool append_copy(struct dirent ***entries, size_t count, const struct dirent *entry) {
    bool full = !(count & (count - 1));
    struct dirent **grown = full ? reallocarray(*entries, 2 * count + 1, sizeof *grown) : *entries;
    if (!grown) return false;
    *entries = grown;
    return (grown[count] = malloc(entry->d_reclen)) && memcpy(grown[count], entry, entry->d_reclen);
}

int scan_directory(int dirfd, const char *path, struct dirent ***result, entry_filter *filter,
                   entry_order *order) {
    DIR *stream = open_directory_at(dirfd, path);
    if (!stream) return -1;
    struct dirent **entries = NULL, *entry;
    size_t count = 0;
    while ((entry = read_directory(stream))) {
        if (filter && !filter(entry)) continue;
        if (!append_copy(&entries, count, entry)) break;
        count++;
    }
    close_directory(stream);
    if (entry) {
        free_entries(entries, (int)count);
        return fail(ENOMEM);
    }
    if (order && count) qsort_r(entries, count, sizeof *entries, compare_entries, order);
    *result = entries;
    return (int)count;
}

void free_entries(struct dirent **entries, int count) {
    while (count > 0) free(entries[--count]);
    free(entries);
}

EXPORT int scandir(const char *path, struct dirent ***entries, entry_filter *filter,
                   entry_order *order) {
    return is_outside(AT_FDCWD, path) ? NEXT(scandir)(path, entries, filter, order)
                                      : scan_directory(AT_FDCWD, path, entries, filter, order);
}
ALIAS(scandir64, scandir);

EXPORT int scandirat(int dirfd, const char *path, struct dirent ***entries, entry_filter *filter,
                     entry_order *order) {
    return is_outside(dirfd, path) ? NEXT(scandirat)(dirfd, path, entries, filter, order)
                                   : scan_directory(dirfd, path, entries, filter, order);
}
ALIAS(scandirat64, scandirat);

/* libc's glob takes every failure for an absent name. This is the first of this
 * thread's glob that means something else, such as a timeout or a failed task. */
static __thread int glob_failure __attribute__((tls_model("initial-exec")));

static int note_glob_failure(void) {
    if (errno == ETIMEDOUT || errno == EIO || errno == ECONNREFUSED || errno == ESHUTDOWN ||
        errno == EINTR)
        glob_failure = errno;
    return -1;
}

static void *glob_open(const char *path) {
    if (glob_failure) return fail(glob_failure), NULL;
    DIR *stream = open_directory_at(AT_FDCWD, path);
    if (!stream) note_glob_failure();
    return stream;
}

static struct dirent *glob_read(void *stream) { return read_directory(stream); }

static void glob_close(void *stream) { close_directory(stream); }

static int glob_describe(const char *path, struct stat *status, int flags) {
    if (glob_failure) return fail(glob_failure);
    return stat_at(AT_FDCWD, path, status, flags) ? note_glob_failure() : 0;
}

static int glob_stat(const char *path, struct stat *status) {
    return glob_describe(path, status, 0);
}

static int glob_lstat(const char *path, struct stat *status) {
    return glob_describe(path, status, AT_SYMLINK_NOFOLLOW);
}

typedef int glob_complainer(const char *, int);

static int glob_with(__typeof__(&glob) next, const char *pattern, int flags,
                     glob_complainer *on_error, glob_t *found) {
    if (!found || flags & GLOB_ALTDIRFUNC || !is_active()) return next(pattern, flags, on_error, found);
    found->gl_opendir = glob_open;
    found->gl_readdir = glob_read;
    found->gl_closedir = glob_close;
    found->gl_stat = glob_stat;
    found->gl_lstat = glob_lstat;
    glob_failure = 0;
    /* The versions differ only with this flag, where the old one ignores gl_lstat. */
    int result = NEXT_NEW(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
    found->gl_flags &= ~GLOB_ALTDIRFUNC;
    if (!glob_failure) return result;
    errno = glob_failure;
    return GLOB_ABORTED;
}

EXPORT int glob_old(const char *pattern, int flags, glob_complainer *on_error, glob_t *found) {
    return glob_with(NEXT_OLD(glob), pattern, flags, on_error, found);
}

EXPORT int glob_new(const char *pattern, int flags, glob_complainer *on_error, glob_t *found) {
    return glob_with(NEXT_NEW(glob), pattern, flags, on_error, found);
}
EXPORT_VERSIONS_AND_64(glob);
