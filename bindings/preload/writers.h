/* The descriptors and mappings through which this process writes managed files.
 * The service counts processes, and hears when a file's last one here goes. */
#ifndef DYAD_PRELOAD_WRITERS_H
#define DYAD_PRELOAD_WRITERS_H

#include "table.h"

/* A digest of a file's device and inode, never 0, with the LEAVING bit clear. */
typedef uint64_t file_id;
enum { LEAVING = 1 };

static inline file_id id_of(const struct stat *status) {
    return (mix(mix(0, status->st_dev), status->st_ino) | 2) & ~(file_id)LEAVING;
}

struct writer {
    _Atomic file_id file; /* 0 if unused; LEAVING is added while it is being closed */
    char *path; /* the last one known */
    uintptr_t start, end; /* of a mapping */
};

extern struct table descriptor_writers, mapping_writers;

static inline struct writer *writer_at(struct table *table, int index) {
    struct writer *writer = table_find(table, index, sizeof *writer);
    return writer && writer->file ? writer : NULL;
}

/* The request flags for O_APPEND. appends.c keeps the promise of GUARDED. */
enum { APPENDS = DYAD_FLAG_APPEND | DYAD_FLAG_GUARDED };

static inline uint32_t write_flags_of(int fd) {
    return DYAD_FLAG_WRITE | (SYS(fcntl, fd, F_GETFL) & O_APPEND ? APPENDS : 0);
}

/* writers.c. Those that return int give 0 or an errno value. */

/* The tables describe one process. The child of a vfork sees them, but has its
 * own descriptors and must leave them alone. */
void own_writers(void);
bool owns_writers(void);

/* 0 if there is no such file. */
file_id id_of_path(const char *path);
file_id id_of_descriptor(int fd);

bool set_writer(struct writer *writer, file_id file, const char *path);
bool is_written_here(file_id file);
bool has_writers(void);

/* Records a descriptor for which the service answered TRACK. */
void track_descriptor(int fd, const char *path);
/* Sends RELEASE, unless the process still writes the file, which may be 0. */
int release_if_last(file_id file, uint32_t flags, const char *path);
/* Gives up a TRACK after which nothing was opened. */
void release_unopened(const char *path);
/* Becomes a writer through a descriptor that the service was not asked for. */
int hold_descriptor(int fd, const char *path);
/* Does so for every writable descriptor of a managed file. */
void hold_unseen_descriptors(void);
/* Does so for those of a file that has just been given this path. */
void hold_descriptors_of(const char *path);

/* The file's present path; false if it has none, leaving the last one known. */
bool locate_descriptor(int fd, const struct writer *writer, char path[DYAD_PATH_MAX]);
bool locate_mapping(const struct writer *writer, char path[DYAD_PATH_MAX]);

/* Makes the call that closes or replaces fd, then releases its file. `closer`
 * returns -1 for a close that failed, and sets errno. */
int close_with(int fd, int (*closer)(void *), void *context);

/* process.c */
void follow_process(void);
/* Notes that the service must hear of this process's exit, held files or not. */
void owe_exit(void);
/* Whether the service would still count this process as a writer after exec. */
bool writes_across_exec(void);
void release_before_exec(void);
void hold_all_again(void);

/* appends.c. For before a call that lets fd change bytes that are there. Returns 0 or an errno value. */
int announce_rewrite(int fd);

/* descriptors.c */
int close_descriptor(int fd);

/* proc.c. Visits a directory's entries until `visit` returns true. */
bool find_in_directory(const char *path, bool (*visit)(int dirfd, const char *name, void *),
                       void *context);

#endif
