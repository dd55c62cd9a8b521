/* Calls that describe a file. None moves its bytes: for one that is not here,
 * the service lends a placeholder: an empty sparse file with the same size, mode and time. */
#ifndef DYAD_PRELOAD_DESCRIBE_H
#define DYAD_PRELOAD_DESCRIBE_H

#include "window.h"

/* What a call should be made on. */
struct subject {
    int dirfd;
    const char *path;
    bool follow, is_placeholder;
    const char *resolved;
    uint64_t inode; /* as in struct answer */
    const struct glimpse *glimpse; /* if set, the path is that of this file's directory */
};

/* What a call reads, if a window can answer it. */
enum reads { READS_FILE, READS_STATUS, READS_ATTRIBUTES };

/* The arguments that are not the path. */
struct query {
    void *buffer;
    size_t size;
    const char *name;
    int flags, mode;
    enum reads reads;
};

typedef long describer(const struct subject *, const struct query *);

long describe_path(int dirfd, const char *path, bool follow, describer *call, struct query query);

/* A placeholder is reached through a link in /proc. */
static inline int flags_for(const struct subject *subject, int flags) {
    return subject->is_placeholder ? flags & ~AT_SYMLINK_NOFOLLOW : flags;
}

#endif
