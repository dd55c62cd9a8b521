/* The steps of path resolution, for callers that can stop early. */
#ifndef DYAD_STUB_PATH_H
#define DYAD_STUB_PATH_H

#include "stub.h"
#include "text.h"

#pragma GCC visibility push(hidden)

#define DYAD_FD_LINK_MAX 48

/* The link in /proc that leads to a descriptor's file. */
static inline const char *dyad_fd_link(int fd, char link[DYAD_FD_LINK_MAX]) {
    struct text text = text_in(link, DYAD_FD_LINK_MAX);
    text_add(&text, "/proc/thread-self/fd/");
    text_add_number(&text, (unsigned)fd);
    return link;
}

/* The present path of a descriptor or AT_FDCWD; ENOENT if it has none. */
int dyad_fd_path(int fd, char path[DYAD_PATH_MAX]);

/* Appends path to the real directory in `joined`, or replaces it if path is
 * absolute, as if no component were a link. */
int dyad_path_join(char joined[DYAD_PATH_MAX], const char *path);

enum { DYAD_PATH_CHANGED = -2, DYAD_LINK_RENEWED = -3 };

/* Sees each link before it is followed. DYAD_LINK_RENEWED has it read again, and gives
 * DYAD_PATH_CHANGED if it has gone. Anything else but 0 ends the resolution, and is
 * its result, with the link's path left as what was resolved. */
struct dyad_link_check {
    int (*check)(void *context, const char *link);
    void *context;
};

/* dyad_stub_resolve with such a check, which may be NULL. */
int dyad_path_resolve(int dirfd, const char *path, bool follow, const struct dyad_link_check *links,
                      char resolved[DYAD_PATH_MAX]);

/* Whether path can only name a directory, as "d/" and "d/." do. */
bool dyad_path_wants_directory(const char *path);

/* Whether a resolved path is the directory or lies below it. */
static inline bool dyad_directory_holds(const struct dyad_directory *directory, const char *path) {
    size_t length = directory->length;
    return length && strncmp(path, directory->path, length) == 0 &&
           (path[length] == '/' || !path[length] || length == 1);
}

#pragma GCC visibility pop
#endif
