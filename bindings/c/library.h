/* What the files of the C library share. */
#ifndef DYAD_C_LIBRARY_H
#define DYAD_C_LIBRARY_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <dyad/client/dyad_client.h>

#include "../stub/stub.h"

#pragma GCC visibility push(hidden)

/* Settings that never change, with their connections. Contexts with equal
 * settings share one, and each call holds a reference while it runs. */
struct dyad_client {
    struct dyad_client *next;
    size_t references;
    struct dyad_stub stub;
};

/* Never freed, so that a stale pointer is harmless. */
struct dyad_ctx {
    struct dyad_client *client; /* NULL once the context has ended */
    struct dyad_ctx *next;
};

/* Guards both structures and the list of writers. Fork leaves it unlocked. */
void dyad_lock(void);
void dyad_unlock(void);

/* Makes a client from overrides, ended by NULL, on top of base's settings or,
 * without a base, the environment. Returns NULL after dyad_fail. */
struct dyad_client *dyad_client_new(const char *const *overrides, const struct dyad_client *base);

/* Has the service, if one runs, check the settings. Returns false after dyad_fail. */
bool dyad_client_check(struct dyad_client *client);

bool dyad_client_has_directory(const struct dyad_client *client);

/* Drops a reference, keeping errno. NULL is harmless. */
void dyad_client_release(struct dyad_client *client);

/* A new context with no client, or NULL after dyad_fail. */
struct dyad_ctx *dyad_ctx_new(void);

/* Hands the context a reference to its new client, which may be NULL. */
void dyad_ctx_replace(struct dyad_ctx *ctx, struct dyad_client *client);

/* A reference to the context's client, or NULL. */
struct dyad_client *dyad_ctx_client(const struct dyad_ctx *ctx);

/* One call on one path. */
struct dyad_request {
    struct dyad_call call;
    unsigned roles; /* of the directories that the path may lie in */
    bool keep_link; /* do not follow a link in the last component */
    bool links_as_on_disk; /* do not ask the service whether a link is outdated */
    char path[DYAD_PATH_MAX];
};

/* fname or, where a relative path is a name, its path in `joined`. NULL if that is too long. */
const char *dyad_join_name(const struct dyad_client *client, bool producing, const char *fname,
                           char joined[DYAD_PATH_MAX]);

/* Resolves fname into request->path. Returns DYAD_RC_UNTRACKED, without
 * reporting it, if that lies outside request->roles. */
dyad_rc_t dyad_resolve(struct dyad_client *client, struct dyad_request *request, const char *fname);

/* The part of a resolved path below the directory that holds it. */
static inline const char *dyad_name_in(const struct dyad_directory *directory, const char *path)
{
    return path + directory->length + (path[directory->length] == '/');
}

/* dyad_resolve, then the call, for as long as the service answers AGAIN. */
dyad_rc_t dyad_send_at(struct dyad_client *client, struct dyad_request *request, const char *fname);

/* Makes the call as it stands. */
dyad_rc_t dyad_send(struct dyad_client *client, struct dyad_call *call);

/* Records the failure of a call, whose line may be empty. */
dyad_rc_t dyad_fail_call(int error, const struct dyad_call *call, const char *line);

/* Has the open accesses at or below a resolved path follow its rename. */
void dyad_move_accesses(const char *from, const char *to);

/* Sets *client to a reference, if the context has a directory of these roles. */
dyad_rc_t dyad_enter(const struct dyad_ctx *ctx, unsigned roles, struct dyad_client **client);

/* dyad_enter and dyad_send_at. An unmanaged path is reported as a failure. */
dyad_rc_t dyad_request(const struct dyad_ctx *ctx, struct dyad_request *request, const char *fname);

/* dyad_request of a READ whose buffer is in device memory. With `guessed`, the caller
 * has not said so: all that is known is that the processor cannot write there. */
dyad_rc_t dyad_request_to_device(const struct dyad_ctx *ctx, struct dyad_request *request, const char *fname,
                                 void *stream, bool guessed);

/* dyad_request of a READ whose buffer a pipeline writes to. No copy is under way afterwards. */
struct dyad_pipeline;
dyad_rc_t dyad_request_through(const struct dyad_ctx *ctx, struct dyad_request *request, const char *fname,
                               struct dyad_pipeline *pipeline);

#define DYAD_ROLE_ANY (DYAD_ROLE_PRODUCER | DYAD_ROLE_CONSUMER)
#define DYAD_LINKS_TO_FOLLOW 40
#define DYAD_ERROR_MAX (DYAD_PATH_MAX + 1024)

/* Records a failure: sets errno and the error text, prints the line, and
 * returns rc. dyad_fail_plainly, for what the kernel could have said itself,
 * prints nothing. */
dyad_rc_t dyad_fail(dyad_rc_t rc, int error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
dyad_rc_t dyad_fail_plainly(dyad_rc_t rc, int error, const char *path);
dyad_rc_t dyad_fail_null(const char *function);
dyad_rc_t dyad_fail_memory(void);
dyad_rc_t dyad_fail_unmanaged(const char *fname);

#pragma GCC visibility pop

#endif
