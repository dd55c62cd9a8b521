/* A snapshot of a managed directory: what is on disk, and what is published. */
#ifndef DYAD_PRELOAD_LISTING_H
#define DYAD_PRELOAD_LISTING_H

#include <dirent.h>

#include "table.h"

/* Memory that grows without the heap. */
struct buffer {
    char *bytes;
    size_t length, capacity;
};

/* Records as getdents64 gives them; each d_off is the next one's position. */
struct listing {
    struct buffer records;
    size_t position;
    struct stat directory; /* as it was then */
};

/* Lists the resolved path, reading its entries on disk from fd's start. A rename
 * meanwhile changes the path. It returns 0 or an errno value. */
int load_listing(struct listing *listing, int fd, char *path);
void free_listing(struct listing *listing);

/* NULL at the end. */
static inline struct dirent *peek_entry(const struct listing *listing) {
    if (listing->position >= listing->records.length) return NULL;
    return (struct dirent *)(listing->records.bytes + listing->position);
}

/* directories.c. Fetching changes a directory on disk, which tar reports as an
 * error. So while its stream is open, it keeps the times and size of its listing. */
void steady_directory(int fd, struct stat *status);

/* opendir, readdir and closedir, for our own walks. */
DIR *open_directory_at(int dirfd, const char *path);
struct dirent *read_directory(DIR *stream);
int close_directory(DIR *stream);

/* scan.c: scandirat, and the freeing of its result. */
typedef int entry_filter(const struct dirent *);
typedef int entry_order(const struct dirent **, const struct dirent **);
int scan_directory(int dirfd, const char *path, struct dirent ***result, entry_filter *filter,
                   entry_order *order);
void free_entries(struct dirent **entries, int count);

static inline bool is_dot_entry(const char *name) {
    return name[0] == '.' && (!name[1] || (name[1] == '.' && !name[2]));
}

#endif
