/* Publishing, fetching and reading files. No call keeps its arguments. */
#ifndef DYAD_CLIENT_DYAD_CLIENT_H
#define DYAD_CLIENT_DYAD_CLIENT_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/types.h>
#include <unistd.h>

#include <dyad/common/dyad_rc.h>
#include <dyad/common/dyad_structures.h>
#include <dyad/core/dyad_ctx.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Publishes a finished file. Outside the producer directory it does nothing. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_produce(dyad_ctx_t *ctx, const char *fname);

/* Waits for a file and fetches it. Outside the consumer directory it does nothing. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_consume(dyad_ctx_t *ctx, const char *fname);

typedef struct dyad_metadata {
    char *fpath;         /* the name: the path below the consumer directory */
    uint32_t owner_rank; /* UINT32_MAX if the owner has none */
} dyad_metadata_t;

/* Looks a file of the consumer directory up without fetching it. *mdata must
 * be NULL, or a structure from malloc to fill. It is the caller's to pass to
 * dyad_free_metadata; after a failure it has been freed and is NULL. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_get_metadata(dyad_ctx_t *ctx, const char *fname, bool should_wait,
                                              dyad_metadata_t **mdata);

/* Frees *mdata, if there is one, and sets it to NULL. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_free_metadata(dyad_metadata_t **mdata);

/* dyad_consume, unless mdata is NULL. It gets the newest version. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_consume_w_metadata(dyad_ctx_t *ctx, const char *fname,
                                                    const dyad_metadata_t *mdata);

typedef struct dyad_file_info {
    uint64_t version; /* 0 for a directory, or a file that is not published */
    int64_t size;
    int64_t mtime_ns;
    uint32_t mode; /* as st_mode */
    uint32_t owner_rank;
} dyad_file_info_t;

/* Describes a managed file or directory without fetching it. With should_wait
 * it waits where an open would, and otherwise where stat would. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_stat(dyad_ctx_t *ctx, const char *fname, bool should_wait,
                                      dyad_file_info_t *info);

/* Reads up to length bytes at offset into buffer, moving only those, and sets
 * *count, which is short only at the end of the file. It waits where an open
 * would. The bytes are all of one version: the newest if version is 0, else
 * the one that dyad_stat gave, or the call fails with ESTALE. After a failure
 * the contents of buffer mean nothing.
 * For a CUDA device pointer it is dyad_read_range_cuda with a null stream. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_read_range(dyad_ctx_t *ctx, const char *fname, uint64_t version,
                                            int64_t offset, void *buffer, size_t length,
                                            size_t *count);

/* dyad_read_range into device memory, or any other that CUDA can copy to. It first
 * waits for the work that is queued on stream, a cudaStream_t or CUstream, where NULL
 * is the legacy default stream. It returns when the bytes are on the device. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_read_range_cuda(dyad_ctx_t *ctx, const char *fname, uint64_t version,
                                                 int64_t offset, void *buffer, size_t length,
                                                 void *stream, size_t *count);

/* Waits until a file is published or a writer has begun it, and sets *fd to a
 * descriptor that reads like a pipe, which the caller closes. It ends when the file
 * is published or, with until_sealed, goes on through later appends until its
 * directory is sealed. If the writer fails, or changes bytes that were delivered,
 * a read fails with ECONNRESET, once. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_follow(dyad_ctx_t *ctx, const char *fname, bool until_sealed, int *fd);

/* read on such a descriptor, but a failure has its own errno and says why. *count is 0 at the end. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_follow_read(dyad_ctx_t *ctx, int fd, void *buffer, size_t length,
                                             size_t *count);

/* Fetches those of the files that exist, in the background unless should_wait. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_prefetch(dyad_ctx_t *ctx, const char *const *fnames, size_t count,
                                          bool should_wait);

/* The system calls of these names, for the whole group. None waits for a name,
 * and on a path that is not managed each is the plain call. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_mkdir(dyad_ctx_t *ctx, const char *fname, mode_t mode);
DYAD_DLL_EXPORTED dyad_rc_t dyad_rmdir(dyad_ctx_t *ctx, const char *fname);
DYAD_DLL_EXPORTED dyad_rc_t dyad_unlink(dyad_ctx_t *ctx, const char *fname);
DYAD_DLL_EXPORTED dyad_rc_t dyad_link(dyad_ctx_t *ctx, const char *from, const char *to);
DYAD_DLL_EXPORTED dyad_rc_t dyad_symlink(dyad_ctx_t *ctx, const char *target, const char *fname);
DYAD_DLL_EXPORTED dyad_rc_t dyad_chmod(dyad_ctx_t *ctx, const char *fname, mode_t mode);

/* Sets the modification time, in nanoseconds since 1970. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_set_mtime(dyad_ctx_t *ctx, const char *fname, int64_t mtime_ns);

/* Makes dyad_rename fail with EEXIST if the new name is taken. */
#define DYAD_RENAME_NOREPLACE 1u

/* Renames a file or a tree at once for every node, and moves no bytes. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_rename(dyad_ctx_t *ctx, const char *from, const char *to,
                                        unsigned flags);

/* An access brackets the use of a file that the caller opens by other means,
 * and gives it what the preload library would: readers wait and fetch, and
 * others wait for a writer. */
typedef struct dyad_access dyad_access_t;

typedef enum dyad_access_result {
    DYAD_ACCESS_DONE,       /* the file is closed and whole: publish it if it changed */
    DYAD_ACCESS_NOT_OPENED, /* the caller's open failed */
    DYAD_ACCESS_ABANDONED   /* the file is unfinished: do not publish it */
} dyad_access_result_t;

/* Readies any path, managed or not, for an open with the given O_* flags.
 * After success *access must be passed to dyad_access_end, once. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_access_begin(dyad_ctx_t *ctx, const char *fname, int open_flags,
                                              dyad_access_t **access);

/* The path to open. It lasts as long as the access. */
DYAD_DLL_EXPORTED const char *dyad_access_path(const dyad_access_t *access);

/* Whether the file was published when the access began. If the open then gives
 * ENOENT, the copy was evicted in between: end the access and begin again. */
DYAD_DLL_EXPORTED bool dyad_access_published(const dyad_access_t *access);

/* Ends and frees an access, also when it fails. On success errno is kept. It
 * fails with ESTALE if the file was changed in place, and another node has
 * published it meanwhile. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_access_end(dyad_access_t *access, dyad_access_result_t result);

#ifdef __cplusplus
}
#endif

#endif
