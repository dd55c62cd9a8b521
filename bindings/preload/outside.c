/* Tells cheaply that a path is none of our business, as nearly all are. */
#include <time.h>

#include "preload.h"

enum { REMEMBERED_DIRECTORIES = 64 };

static _Atomic uint64_t unrelated_directories[REMEMBERED_DIRECTORIES];

bool has_linkless_open(void) {
    static _Atomic int known;
    if (!known) known = sys_open_linkless(AT_FDCWD, "", O_PATH, 0) == -ENOENT ? 1 : -1;
    return known > 0;
}

/* No component is empty or starts with a dot. */
static bool is_tidy(const char *path) {
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        if (slash[1] == '/' || slash[1] == '.') return false;
    return true;
}

static bool is_above(const char *resolved, const struct dyad_directory *directory) {
    size_t length = strlen(resolved);
    return directory->length > length && starts_with(directory->path, resolved) &&
           (length == 1 || directory->path[length] == '/');
}

static bool is_related(const char *resolved) {
    return dyad_stub_roles(&stub, resolved) || is_above(resolved, &stub.producer) ||
           is_above(resolved, &stub.consumer);
}

/* Finding a descriptor's path costs more than an open, so the verdict on a
 * directory is kept, but only for this tick of the clock: one above it may be
 * moved. A directory that has just changed gets no key, since its inode number
 * could be reused without its times differing. */
static uint64_t directory_key(int dirfd) {
    struct stat status;
    struct timespec now;
    if (SYS(fstat, dirfd, &status) || clock_gettime(CLOCK_REALTIME_COARSE, &now)) return 0;
    uint64_t tick = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    uint64_t changed = (uint64_t)status.st_ctim.tv_sec * 1000000000 + (uint64_t)status.st_ctim.tv_nsec;
    if (changed >= tick) return 0;
    return mix(mix(mix(mix(0, status.st_dev), status.st_ino), changed), tick);
}

void forget_outside_directories(void) {
    for (int i = 0; i < REMEMBERED_DIRECTORIES; i++)
        atomic_store_explicit(&unrelated_directories[i], 0, memory_order_relaxed);
}

NOINLINE static bool joins_outside(int dirfd, const char *path) {
    char joined[DYAD_PATH_MAX];
    if (path[0] != '/') {
        uint64_t key = dirfd == AT_FDCWD || strstr(path, "..") ? 0 : directory_key(dirfd);
        _Atomic uint64_t *remembered = &unrelated_directories[key % REMEMBERED_DIRECTORIES];
        if (key && *remembered == key) return true;
        if (dyad_fd_path(dirfd, joined)) return false;
        if (key && !is_related(joined)) *remembered = key;
    }
    return !dyad_path_join(joined, path) && !dyad_stub_roles(&stub, joined);
}

bool seems_outside(int dirfd, const char *path) {
    if (path[0] == '/' && is_tidy(path)) return !dyad_stub_roles(&stub, path);
    return joins_outside(dirfd, path);
}

bool is_outside(int dirfd, const char *path) {
    if (!is_active() || !path || !path[0]) return true;
    if (!has_linkless_open() || !seems_outside(dirfd, path)) return false;
    /* Asking for a directory saves the close when it is a file. */
    int fd = sys_open_linkless(dirfd, path, O_PATH | O_DIRECTORY | O_CLOEXEC, 0);
    if (fd >= 0) SYS(close, fd);
    return fd >= 0 || fd == -ENOTDIR || fd == -ENOENT;
}

bool may_lead_inside(const char *path) {
    char resolved[DYAD_PATH_MAX];
    return is_active() && !dyad_stub_resolve(AT_FDCWD, path, true, resolved) && is_related(resolved);
}
