/* Resolves paths as the kernel does, but through components that do not exist yet. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "path.h"

#include <limits.h>

#include "sys.h"

enum { MAX_LINKS = 40 };

static bool looks_deleted(const char *path, size_t length) {
    static const char mark[] = " (deleted)";
    size_t size = sizeof mark - 1;
    return length >= size && memcmp(path + length - size, mark, size) == 0;
}

/* Whether a link of /proc leads to a deleted file, so that its text is not a path. */
static bool is_unlinked_target(const char *link, const char *target, size_t length) {
    struct stat open_file, named;
    if (!looks_deleted(target, length)) return false;
    return SYS(newfstatat, AT_FDCWD, link, &open_file, 0) ||
           SYS(newfstatat, AT_FDCWD, target, &named, AT_SYMLINK_NOFOLLOW) ||
           open_file.st_ino != named.st_ino || open_file.st_dev != named.st_dev;
}

int dyad_fd_path(int fd, char path[DYAD_PATH_MAX]) {
    if (fd == AT_FDCWD) {
        long length = SYS(getcwd, path, DYAD_PATH_MAX);
        if (length < 0) return length == -ERANGE ? ENAMETOOLONG : (int)-length;
        return path[0] == '/' ? 0 : ENOENT;
    }
    char link[DYAD_FD_LINK_MAX];
    long length = SYS(readlinkat, AT_FDCWD, dyad_fd_link(fd, link), path, DYAD_PATH_MAX - 1);
    if (length < 0) return length == -ENOENT ? EBADF : (int)-length;
    path[length] = 0;
    return path[0] != '/' || is_unlinked_target(link, path, (size_t)length) ? ENOENT : 0;
}

/* While a path is built, the root is the empty string. */
static size_t start_building(char *built, const char *path) {
    size_t length = path[0] == '/' || !built[1] ? 0 : strlen(built);
    built[length] = 0;
    return length;
}

static int finish_building(char *built, int error) {
    if (!built[0]) memcpy(built, "/", 2);
    return error;
}

static size_t drop_component(char *built, size_t length) {
    while (length && built[--length] != '/') {}
    built[length] = 0;
    return length;
}

static bool add_component(char *built, size_t *length, const char *name, size_t size) {
    if (*length + 1 + size >= DYAD_PATH_MAX) return false;
    built[(*length)++] = '/';
    memcpy(built + *length, name, size);
    built[*length += size] = 0;
    return true;
}

/* Moves *path past its next component, and returns that one's size. */
static size_t next_component(const char **path, const char **name) {
    while (**path == '/') ++*path;
    *name = *path;
    *path = strchrnul(*path, '/');
    return (size_t)(*path - *name);
}

static bool is_dot(const char *name, size_t size) { return size == 1 && name[0] == '.'; }

static bool is_dot_dot(const char *name, size_t size) {
    return size == 2 && name[0] == '.' && name[1] == '.';
}

int dyad_path_join(char joined[DYAD_PATH_MAX], const char *path) {
    size_t length = start_building(joined, path), size;
    for (const char *name; (size = next_component(&path, &name));) {
        if (size > NAME_MAX) return ENAMETOOLONG;
        if (is_dot_dot(name, size)) length = drop_component(joined, length);
        else if (!is_dot(name, size) && !add_component(joined, &length, name, size))
            return ENAMETOOLONG;
    }
    return finish_building(joined, 0);
}

bool dyad_path_wants_directory(const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    size_t size = strlen(name);
    return (slash && !size) || is_dot(name, size) || is_dot_dot(name, size);
}

static int check_directory(const char *path) {
    struct stat status;
    long result = SYS(newfstatat, AT_FDCWD, path[0] ? path : "/", &status, 0);
    return result ? (int)-result : S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
}

/* Goes component by component. What is left to do lies at the end of `pending`,
 * so that a link's target can be put in front of it. */
__attribute__((noinline)) static int walk_path(char *built, const char *path, bool follow,
                                               const struct dyad_link_check *checker, bool *stopped) {
    char pending[DYAD_PATH_MAX + 1];
    size_t size = strlen(path), length = start_building(built, path);
    const char *rest = memcpy(pending + DYAD_PATH_MAX - size, path, size + 1), *name;

    for (int links = 0; (size = next_component(&rest, &name));) {
        if (is_dot(name, size)) continue;
        if (is_dot_dot(name, size)) {
            int error = check_directory(built);
            if (error) return error;
            length = drop_component(built, length);
            continue;
        }
        if (!add_component(built, &length, name, size)) return ENAMETOOLONG;

        size_t room = (size_t)(rest - pending);
        long target = SYS(readlinkat, AT_FDCWD, built, pending, room);
        if (target == -ENOENT && size > NAME_MAX) return ENAMETOOLONG;
        if (target == -EINVAL || target == -ENOENT) continue;
        if (target == -ENOTDIR) drop_component(built, length);
        if (target < 0) return (int)-target;
        if (!*rest && !follow) break;
        if (++links > MAX_LINKS) return ELOOP;
        if ((size_t)target == room) return ENAMETOOLONG;
        pending[target] = 0;
        if (starts_with(built, "/proc/") && is_unlinked_target(built, pending, (size_t)target)) continue;
        int verdict = checker ? checker->check(checker->context, built) : 0;
        if (verdict == DYAD_LINK_RENEWED) {
            target = SYS(readlinkat, AT_FDCWD, built, pending, room);
            verdict = target < 0 ? DYAD_PATH_CHANGED : (size_t)target == room ? ENAMETOOLONG : 0;
        }
        if ((*stopped = verdict)) return verdict;

        length = pending[0] == '/' ? 0 : drop_component(built, length);
        built[length] = 0;
        rest = memmove(pending + room - target, pending, (size_t)target);
    }
    return finish_building(built, 0);
}

/* One system call usually shows that there is no link to follow. */
static bool is_linkless(int dirfd, const char *path, bool follow) {
    int fd = sys_open_linkless(dirfd, path, O_PATH | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW), 0);
    if (fd >= 0) SYS(close, fd);
    return fd >= 0 || (fd == -ENOENT && !strstr(path, "/.."));
}

int dyad_path_resolve(int dirfd, const char *path, bool follow, const struct dyad_link_check *links,
                      char resolved[DYAD_PATH_MAX]) {
    bool stopped = false;
    int error = !path[0] ? ENOENT : strlen(path) >= DYAD_PATH_MAX ? ENAMETOOLONG : 0;
    if (!error && path[0] != '/') error = dyad_fd_path(dirfd, resolved);
    if (!error) {
        error = is_linkless(dirfd, path, follow) ? dyad_path_join(resolved, path)
                                                 : walk_path(resolved, path, follow, links, &stopped);
        if (!error || stopped || error == ENOENT || error == ENOTDIR) return error;
    }
    /* A loop of links can outgrow the buffer before it is seen to be one. */
    if (error == ENAMETOOLONG && SYS(faccessat, dirfd, path, F_OK) == -ELOOP) error = ELOOP;
    resolved[0] = 0;
    return error;
}

int dyad_stub_resolve(int dirfd, const char *path, bool follow, char resolved[DYAD_PATH_MAX]) {
    return dyad_path_resolve(dirfd, path, follow, NULL, resolved);
}

unsigned dyad_stub_roles(const struct dyad_stub *stub, const char *resolved) {
    return (dyad_directory_holds(&stub->producer, resolved) ? DYAD_ROLE_PRODUCER : 0) |
           (dyad_directory_holds(&stub->consumer, resolved) ? DYAD_ROLE_CONSUMER : 0);
}
