/* Resolves a path with the service's help: the links and directories on the way
 * may be published but not here, or be outdated copies. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "internal.h"

enum { MAX_REPEATS = 40 };

struct resolution {
    struct dyad_stub *stub;
    struct dyad_call *call;
    bool failed; /* the service gave an error for a link */
};

/* Has the service bring one component up to date. */
static int refresh_component(const struct resolution *resolution, const char *path, uint32_t flags) {
    struct dyad_call stat = {
        .op = DYAD_OP_STAT,
        .flags = flags,
        .path = path,
        .error = resolution->call->error,
        .error_capacity = resolution->call->error_capacity,
    };
    int error = dyad_stub_call(resolution->stub, &stat);
    if (stat.placeholder < 0)
        return !error && stat.outcome & DYAD_OUTCOME_AGAIN ? DYAD_PATH_CHANGED : error;
    SYS(close, stat.placeholder);
    return ENOTDIR;
}

static int check_link(void *context, const char *link) {
    struct resolution *resolution = context;
    if (!dyad_stub_roles(resolution->stub, link)) return 0;
    int error = refresh_component(resolution, link, DYAD_FLAG_NO_WAIT);
    char first;
    /* The service may have removed the link as it caught up with the catalog. */
    if ((!error || error == ENOENT || error == ENOTDIR) && SYS(readlinkat, AT_FDCWD, link, &first, 1) < 0)
        return DYAD_PATH_CHANGED;
    resolution->failed = error > 0;
    return error ? error : DYAD_LINK_RENEWED;
}

int dyad_stub_resolve_current(struct dyad_stub *stub, struct dyad_call *call, int dirfd, const char *path,
                              bool follow, char resolved[DYAD_PATH_MAX]) {
    struct resolution resolution = {stub, call, false};
    struct dyad_link_check links = {check_link, &resolution};
    for (int repeats = 0; repeats <= MAX_REPEATS; repeats++) {
        int error = dyad_path_resolve(dirfd, path, follow, &links, resolved);
        call->path = resolution.failed ? resolved : NULL;
        if (error != DYAD_PATH_CHANGED) return error;
    }
    return ELOOP;
}

int dyad_stub_call_at(struct dyad_stub *stub, struct dyad_call *call, int dirfd, const char *path,
                      bool follow, char resolved[DYAD_PATH_MAX]) {
    enum { NEVER_WAITS = DYAD_FLAG_NO_WAIT | DYAD_FLAG_TRUNCATE | DYAD_FLAG_EXCLUSIVE };
    struct resolution resolution = {stub, call, false};
    struct dyad_link_check links = {check_link, &resolution};
    if (dyad_path_wants_directory(path)) call->flags |= DYAD_FLAG_DIRECTORY;
    if (follow) call->flags |= DYAD_FLAG_FOLLOWS;
    if (call->error && call->error_capacity) call->error[0] = 0;

    size_t last_obstacle = 0;
    for (int repeats = 0; repeats <= MAX_REPEATS; repeats++) {
        call->path = NULL;
        call->outcome = 0;
        call->placeholder = -1;
        int error = dyad_path_resolve(dirfd, path, follow, &links, resolved);
        if (error == DYAD_PATH_CHANGED) continue;
        if (!dyad_stub_roles(stub, resolved)) return error;
        call->path = resolved;
        call->cut_short = error;
        if (!error) {
            error = dyad_stub_call(stub, call);
            if (error || !(call->outcome & DYAD_OUTCOME_AGAIN)) return error;
            if (call->placeholder >= 0) SYS(close, call->placeholder);
            continue;
        }
        if (resolution.failed || strlen(resolved) == last_obstacle) return error;
        error = refresh_component(&resolution, resolved, call->flags & NEVER_WAITS ? DYAD_FLAG_NO_WAIT : 0);
        if (error > 0) return error;
        last_obstacle = error ? 0 : strlen(resolved);
    }
    return ELOOP;
}
