/* The requests that change names. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "names.h"

#include <sys/random.h>

#include "internal.h"

/* The service knows a repeated request by it. Without one, it chooses its own. */
static uint64_t new_token(void) {
    uint64_t token = 0;
    SYS(getrandom, &token, sizeof token, GRND_NONBLOCK);
    return token;
}

/* Returns the path without slashes at its end, or NULL if it ends in no name. */
static const char *last_name_kept(const char *path, char trimmed[DYAD_PATH_MAX], uint32_t *flags) {
    size_t whole = strlen(path), length = whole;
    while (length && path[length - 1] == '/') length--;
    if (!length || whole >= DYAD_PATH_MAX) return NULL;
    if (length < whole) {
        *flags |= DYAD_FLAG_DIRECTORY;
        memcpy(trimmed, path, length);
        trimmed[length] = 0;
        path = trimmed;
    }
    return dyad_path_wants_directory(path) ? NULL : path;
}

static int decline(struct dyad_call *call) {
    call->path = NULL;
    call->outcome = DYAD_OUTCOME_DECLINED;
    return 0;
}

/* Brings the links and directories on the way to a name up to date. ENOENT may
 * mean only that the name itself is absent. One that is unmanaged, or that cannot be
 * reached, leaves `resolved` empty. */
static int look_up(struct dyad_stub *stub, struct dyad_call *call, int dirfd, const char *path,
                          bool follow, char resolved[DYAD_PATH_MAX]) {
    struct dyad_call stat = {.op = DYAD_OP_STAT, .flags = DYAD_FLAG_NO_WAIT, .placeholder = -1,
                             .error = call->error, .error_capacity = call->error_capacity};
    int error = dyad_stub_call_at(stub, &stat, dirfd, path, follow, resolved);
    if (stat.placeholder >= 0) SYS(close, stat.placeholder);
    if (!stat.path || stat.cut_short) resolved[0] = 0;
    return stat.path || error == ELOOP ? error : 0;
}

int dyad_stub_change_name(struct dyad_stub *stub, struct dyad_call *call, int dirfd, const char *path,
                          bool follow, char resolved[DYAD_PATH_MAX]) {
    char trimmed[DYAD_PATH_MAX];
    const char *name = follow ? path : last_name_kept(path, trimmed, &call->flags);
    if (!name) {
        int error = look_up(stub, call, dirfd, path, true, resolved);
        return error ? error : decline(call);
    }
    call->flags |= DYAD_FLAG_NO_WAIT;
    call->version = new_token();
    int error = dyad_stub_call_at(stub, call, dirfd, name, follow, resolved);
    return call->path ? error : decline(call);
}

static bool has_parent(char path[DYAD_PATH_MAX]) {
    char *slash = strrchr(path, '/');
    *slash = 0;
    bool there = SYS(faccessat, AT_FDCWD, path, F_OK) != -ENOENT;
    *slash = '/';
    return there;
}

int dyad_stub_move_name(struct dyad_stub *stub, struct dyad_call *call, int from_dirfd, const char *from,
                        bool follow, int to_dirfd, const char *to, char source[DYAD_PATH_MAX],
                        char target[DYAD_PATH_MAX]) {
    bool links = call->op == DYAD_OP_LINK;
    /* The kernel refuses a link with a slash at either end. */
    if (links && (dyad_path_wants_directory(from) || dyad_path_wants_directory(to))) return decline(call);
    if (!(from = last_name_kept(from, target, &call->flags))) return decline(call);
    int error = look_up(stub, call, from_dirfd, from, follow, source);
    if (!source[0]) return error ? error : decline(call);
    if (error && (error != ENOENT || links || !has_parent(source))) return error;
    call->rest = source;
    call->rest_length = strlen(source);
    return dyad_stub_change_name(stub, call, to_dirfd, to, false, target);
}
