/* The C client of docs/socket-protocol.md, compiled into every library that
 * talks to a service ($(STUB_SOURCES) in build.mk).
 *
 * Nothing here allocates from the heap, takes a lock, changes errno or calls a
 * function that the preload library replaces. Apart from init and close, every
 * function may be called from any thread, a signal handler, or the child of a
 * fork or vfork. Those that can fail return 0 or a positive errno value. */
#ifndef DYAD_STUB_H
#define DYAD_STUB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "frames.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(hidden)

#define DYAD_PATH_MAX 4096
#define DYAD_SETTINGS_MAX 32768

struct dyad_directory {
    size_t length; /* 0 if the program lacks this role */
    char path[DYAD_PATH_MAX]; /* real and absolute */
};

/* A client. The caller provides the memory, and may read the directories. */
struct dyad_stub {
    struct dyad_directory producer, consumer;

    uint64_t id;
    int contact;
    int64_t timeout_ms; /* DYAD_TIMEOUT, or 0 */
    const char *library;
    char flux_uri[DYAD_PATH_MAX];
    char job[128]; /* its ID in Slurm or PBS */
    size_t settings_length;
    char settings[DYAD_SETTINGS_MAX];
};

/* Makes a client from KEY=VALUE strings, ended by NULL, such as environ. It
 * copies DYAD_*, FLUX_URI and the job's ID; of two equal keys the first counts,
 * so overrides go in front, and an empty value unsets. It does not connect. On
 * failure, *culprit (if not NULL) is the string that could not be used. */
int dyad_stub_init(struct dyad_stub *stub, const char *const *settings, const char **culprit);

/* Closes the client's connections. No call may be in progress. */
void dyad_stub_close(struct dyad_stub *stub);

/* The value of a DYAD_* setting without the white space around it, or NULL. */
const char *dyad_stub_setting(const struct dyad_stub *stub, const char *key);

/* Whether a switch is 1, true, yes or on. The service rejects bad values. */
bool dyad_stub_switch(const struct dyad_stub *stub, const char *key);

/* Resolves path from dirfd (or AT_FDCWD) as the kernel would, into the form
 * that requests need. Components that do not exist yet are kept. follow says
 * whether a link in the last component is followed. It fails where the kernel
 * would fail whatever is published later; after ENOENT or ENOTDIR, resolved is
 * what should have been a directory, or empty. */
int dyad_stub_resolve(int dirfd, const char *path, bool follow, char resolved[DYAD_PATH_MAX]);

enum dyad_role { DYAD_ROLE_PRODUCER = 1, DYAD_ROLE_CONSUMER = 2 };

/* The roles of the directories that are, or hold, a resolved path. Zero means
 * that it is not managed. */
unsigned dyad_stub_roles(const struct dyad_stub *stub, const char *resolved);

/* Puts the next bytes of a DATA frame in a buffer. */
typedef int dyad_receive(void *source, void *buffer, size_t length);

/* One request and its result. Zero what is not needed. */
struct dyad_call {
    enum dyad_op op;
    uint32_t flags;
    int64_t a, b;
    uint64_t version;
    const char *path; /* resolved, or NULL */
    const void *rest;
    size_t rest_length;

    /* DATA frames land in `into`, each at the position that it names. Without
     * `into`, each goes whole to on_data; NULL bytes mean that the request is
     * being repeated, so that what came before must be dropped. An errno value
     * from on_data cancels the call. */
    void *into;
    size_t into_capacity;
    int (*on_data)(void *context, const void *bytes, size_t length);
    /* If set, `into` is not written to. This gets each frame that fits in it instead,
     * and must receive all of that, or return an errno value or receive's result. */
    int (*place)(void *context, size_t position, size_t length, dyad_receive *receive, void *source);
    void *context;

    /* Receives the payload of a successful DONE, cut to fit. */
    void *answer;
    size_t answer_capacity;

    /* Receives the line that explains a failure, without "dyad: " or a newline,
     * cut to fit; it is empty for a plain error. If NULL, the line is printed.
     * Notices are always printed. */
    char *error;
    size_t error_capacity;

    /* Results */
    unsigned outcome;
    int64_t value;
    size_t answer_length;
    int placeholder; /* with DYAD_OUTCOME_PLACEHOLDER or _STREAM, a descriptor for the caller to close */
    /* From dyad_stub_call_at: `path` is only as far as the resolution came. */
    bool cut_short;
};

/* Sends a request and waits for its end, connecting, starting a service inside
 * Flux and riding out a restart as needed. It gives ECONNREFUSED if there is no
 * service, ETIMEDOUT if it is gone or frozen for all of DYAD_TIMEOUT, and EINTR
 * if a handler without SA_RESTART ran during a wait.
 * DYAD_OP_HELLO needs no arguments: it checks the settings and answers with the
 * service's own. */
int dyad_stub_call(struct dyad_stub *stub, struct dyad_call *call);

/* dyad_stub_resolve, with each managed link brought up to date before it is followed.
 * If the service refuses one, call->path names it, and call->error says why. */
int dyad_stub_resolve_current(struct dyad_stub *stub, struct dyad_call *call, int dirfd, const char *path,
                              bool follow, char resolved[DYAD_PATH_MAX]);

/* Resolves path into `resolved` and makes the call on it, again for as long as
 * the service answers AGAIN. If the path is or becomes unmanaged, call->path is
 * NULL, and the result is that of dyad_stub_resolve. */
int dyad_stub_call_at(struct dyad_stub *stub, struct dyad_call *call, int dirfd, const char *path,
                      bool follow, char resolved[DYAD_PATH_MAX]);

/* Prints "dyad: ", the strings up to NULL and a newline, in one write. */
void dyad_stub_print(const char *first, ...) __attribute__((sentinel));

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
