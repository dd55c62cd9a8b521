/* From a caller's path to a request, and from its errno to a return code. */
#include "library.h"

#include <errno.h>
#include <fcntl.h>

#include <dyad/common/dyad_envs.h>

dyad_rc_t dyad_enter(const struct dyad_ctx *ctx, unsigned roles, struct dyad_client **client)
{
    dyad_rc_t rc = DYAD_RC_OK;
    *client = dyad_ctx_client(ctx);
    if (!*client)
        rc = dyad_fail(DYAD_RC_NOCTX, EINVAL, "not initialised, or finalized already");
    else if (!dyad_client_has_directory(*client))
        rc = dyad_fail(DYAD_RC_NOCTX, EINVAL,
                       "no file is managed: set %s or %s, or start a service on a directory",
                       DYAD_PATH_PRODUCER_ENV, DYAD_PATH_CONSUMER_ENV);
    else if (roles == DYAD_ROLE_PRODUCER && !(*client)->stub.producer.length)
        rc = dyad_fail(DYAD_RC_BADMANAGEDPATH, EINVAL, "only a producer publishes: set %s",
                       DYAD_PATH_PRODUCER_ENV);
    else if (roles == DYAD_ROLE_CONSUMER && !(*client)->stub.consumer.length)
        rc = dyad_fail(DYAD_RC_BADMANAGEDPATH, EINVAL, "only a consumer fetches: set %s",
                       DYAD_PATH_CONSUMER_ENV);
    if (rc != DYAD_RC_OK) {
        dyad_client_release(*client);
        *client = NULL;
    }
    return rc;
}

const char *dyad_join_name(const struct dyad_client *client, bool producing, const char *fname,
                           char joined[DYAD_PATH_MAX])
{
    const struct dyad_stub *stub = &client->stub;
    const struct dyad_directory *home =
        stub->producer.length && (producing || !stub->consumer.length) ? &stub->producer : &stub->consumer;
    if (!fname[0] || fname[0] == '/' || !home->length || !dyad_stub_switch(stub, DYAD_PATH_RELATIVE_ENV))
        return fname;
    return snprintf(joined, DYAD_PATH_MAX, "%s/%s", home->path, fname) < DYAD_PATH_MAX ? joined : NULL;
}

static dyad_rc_t code_for(int error, enum dyad_op op)
{
    bool publishing = op == DYAD_OP_PUBLISH || op == DYAD_OP_RELEASE || op == DYAD_OP_CHANGED;
    switch (error) {
    case ECONNREFUSED:
        return DYAD_RC_FLUXFAIL;
    case EINTR:
    case ENOMEM:
        return DYAD_RC_SYSFAIL;
    case ENOENT:
        return publishing ? DYAD_RC_BADFIO : DYAD_RC_NOTFOUND;
    case ETIMEDOUT:
        return publishing ? DYAD_RC_BADCOMMIT : DYAD_RC_NOTFOUND;
    case EIO:
    case ESTALE:
        return publishing ? DYAD_RC_BADCOMMIT : DYAD_RC_BADFETCH;
    default:
        return DYAD_RC_BADFIO;
    }
}

dyad_rc_t dyad_fail_call(int error, const struct dyad_call *call, const char *line)
{
    dyad_rc_t rc = code_for(error, call->op);
    return line[0] ? dyad_fail(rc, error, "%s", line) : dyad_fail_plainly(rc, error, call->path);
}

dyad_rc_t dyad_resolve(struct dyad_client *client, struct dyad_request *request, const char *fname)
{
    if (!fname[0])
        return dyad_fail_plainly(DYAD_RC_BADFIO, ENOENT, "the empty path");
    char joined[DYAD_PATH_MAX];
    bool producing = request->roles == DYAD_ROLE_PRODUCER || request->call.flags & DYAD_FLAG_WRITE;
    const char *path = dyad_join_name(client, producing, fname, joined);
    if (!path)
        return dyad_fail_plainly(DYAD_RC_BADFIO, ENAMETOOLONG, fname);
    char line[DYAD_ERROR_MAX];
    line[0] = '\0';
    struct dyad_call link = {.op = DYAD_OP_STAT, .error = line, .error_capacity = sizeof line};
    bool follow = !request->keep_link;
    int error = request->links_as_on_disk
                    ? dyad_stub_resolve(AT_FDCWD, path, follow, request->path)
                    : dyad_stub_resolve_current(&client->stub, &link, AT_FDCWD, path, follow, request->path);
    if (link.path) {
        request->call.path = link.path;
        return dyad_fail_call(error, &link, line);
    }
    if (error)
        return dyad_fail_plainly(DYAD_RC_BADFIO, error, fname);
    return dyad_stub_roles(&client->stub, request->path) & request->roles ? DYAD_RC_OK
                                                                          : DYAD_RC_UNTRACKED;
}

dyad_rc_t dyad_send(struct dyad_client *client, struct dyad_call *call)
{
    char line[DYAD_ERROR_MAX];
    line[0] = '\0';
    call->error = line;
    call->error_capacity = sizeof line;
    int error = dyad_stub_call(&client->stub, call);
    call->error = NULL;
    return error ? dyad_fail_call(error, call, line) : DYAD_RC_OK;
}

dyad_rc_t dyad_send_at(struct dyad_client *client, struct dyad_request *request, const char *fname)
{
    for (int links = 0; links <= DYAD_LINKS_TO_FOLLOW; links++) {
        dyad_rc_t rc = dyad_resolve(client, request, fname);
        if (rc != DYAD_RC_OK)
            return rc;
        request->call.path = request->path;
        rc = dyad_send(client, &request->call);
        if (rc != DYAD_RC_OK || !(request->call.outcome & DYAD_OUTCOME_AGAIN))
            return rc;
    }
    return dyad_fail_plainly(DYAD_RC_BADFIO, ELOOP, fname);
}

dyad_rc_t dyad_request(const struct dyad_ctx *ctx, struct dyad_request *request, const char *fname)
{
    struct dyad_client *client;
    dyad_rc_t rc = dyad_enter(ctx, request->roles, &client);
    if (rc != DYAD_RC_OK)
        return rc;
    rc = dyad_send_at(client, request, fname);
    dyad_client_release(client);
    return rc == DYAD_RC_UNTRACKED ? dyad_fail_unmanaged(fname) : rc;
}
