/* A program that describes each entry as it reads a directory, as ls -l does, gets
 * its answers from a window: the service describes the next names in one request,
 * and promises for a short lease that none of them is replaced or removed. */
#ifndef DYAD_PRELOAD_WINDOW_H
#define DYAD_PRELOAD_WINDOW_H

#include "listing.h"

/* A record of DESCRIBE's answer. */
struct description {
    uint64_t version;
    int64_t size, mtime;
    uint32_t mode;
    uint16_t outcome, zero;
};

/* What a window says of a file. */
struct glimpse {
    struct description file; /* its outcome is 0 if the service must be asked */
    uint64_t inode;          /* made up, for a file that is not here */
    uid_t user;
    gid_t group;
    bool is_plain; /* the directory has the extended attributes of a new file in it */
    bool is_entry; /* the path ends in the name that readdir returned last */
};

/* For readdir, before it moves past the entry at the listing's position. */
void move_window(int fd, const struct listing *listing);
void close_window(int fd);

/* Returns 0 or an errno value. With an outcome, `directory` leads from dirfd to the
 * file's directory. */
int look_through_window(int dirfd, const char *path, struct glimpse *glimpse, char directory[DYAD_PATH_MAX]);

#endif
