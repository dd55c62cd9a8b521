/* Tells cheaply that a path is not managed, which is true of nearly all. */
#include "preload.h"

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

bool is_related(const char *resolved) {
    return dyad_stub_roles(&stub, resolved) || is_above(resolved, &stub.producer) ||
           is_above(resolved, &stub.consumer);
}

NOINLINE static bool joins_outside(int dirfd, const char *path) {
    char joined[DYAD_PATH_MAX];
    return (path[0] == '/' || recall_directory(dirfd, joined)) && !dyad_path_join(joined, path) &&
           !dyad_stub_roles(&stub, joined);
}

bool seems_outside(int dirfd, const char *path) {
    if (path[0] == '/' && is_tidy(path)) return !dyad_stub_roles(&stub, path);
    return joins_outside(dirfd, path);
}

static bool crosses_no_link(int dirfd, const char *path) {
    if (!has_linkless_open()) return false;
    /* Asking for a directory saves the close when it is a file. */
    int fd = sys_open_linkless(dirfd, path, O_PATH | O_DIRECTORY | O_CLOEXEC, 0);
    if (fd >= 0) SYS(close, fd);
    return fd >= 0 || fd == -ENOTDIR || fd == -ENOENT;
}

bool is_outside(int dirfd, const char *path) {
    if (!is_active() || !path) return true;
    if (is_in_known_memory(path))
        return !is_readable(path) || !path[0] || (seems_outside(dirfd, path) && crosses_no_link(dirfd, path));
    /* Letting the kernel read the path first saves a probe. */
    if (crosses_no_link(dirfd, path)) return !path[0] || seems_outside(dirfd, path);
    return !is_readable(path) || !path[0];
}

bool may_lead_inside(const char *path) {
    char resolved[DYAD_PATH_MAX];
    return is_active() && is_readable(path) && !dyad_stub_resolve(AT_FDCWD, path, true, resolved) &&
           is_related(resolved);
}
