/* Publishing and fetching whole files. */
#include "library.h"

#include <string.h>

#include "../stub/sys.h"

static bool has_type(const char *path, mode_t type, int flags)
{
    struct stat status;
    return !SYS(newfstatat, AT_FDCWD, path, &status, flags) && (status.st_mode & S_IFMT) == type;
}

static dyad_rc_t publish_link_and_target(struct dyad_client *client, const char *fname)
{
    struct dyad_request target = {.call.op = DYAD_OP_PUBLISH, .roles = DYAD_ROLE_PRODUCER,
                                  .links_as_on_disk = true};
    struct dyad_request link = target;
    link.keep_link = true;
    bool is_link = dyad_resolve(client, &link, fname) == DYAD_RC_OK && has_type(link.path, S_IFLNK, AT_SYMLINK_NOFOLLOW);
    /* The files of a directory are published one by one, as they are finished. */
    dyad_rc_t rc = is_link && has_type(link.path, S_IFDIR, 0) ? DYAD_RC_OK : dyad_send_at(client, &target, fname);
    if (rc != DYAD_RC_OK && rc != DYAD_RC_UNTRACKED)
        return rc;
    if (!is_link)
        return DYAD_RC_OK;
    link.call.path = link.path;
    return dyad_send(client, &link.call);
}

dyad_rc_t dyad_produce(dyad_ctx_t *ctx, const char *fname)
{
    struct dyad_client *client;
    dyad_rc_t rc = dyad_enter(ctx, DYAD_ROLE_PRODUCER, &client);
    if (rc == DYAD_RC_OK)
        rc = fname ? publish_link_and_target(client, fname) : dyad_fail_null(__func__);
    dyad_client_release(client);
    return rc;
}

dyad_rc_t dyad_consume(dyad_ctx_t *ctx, const char *fname)
{
    struct dyad_request request = {.call = {.op = DYAD_OP_FETCH, .flags = DYAD_FLAG_READ},
                                   .roles = DYAD_ROLE_CONSUMER};
    struct dyad_client *client;
    dyad_rc_t rc = dyad_enter(ctx, request.roles, &client);
    if (rc == DYAD_RC_OK)
        rc = fname ? dyad_send_at(client, &request, fname) : dyad_fail_null(__func__);
    dyad_client_release(client);
    return rc == DYAD_RC_UNTRACKED ? DYAD_RC_OK : rc;
}

dyad_rc_t dyad_consume_w_metadata(dyad_ctx_t *ctx, const char *fname, const dyad_metadata_t *mdata)
{
    if (mdata)
        return dyad_consume(ctx, fname);
    struct dyad_client *client;
    dyad_rc_t rc = dyad_enter(ctx, DYAD_ROLE_ANY, &client);
    dyad_client_release(client);
    return rc;
}

/* Packs as many paths into each request as fit. */
static dyad_rc_t prefetch_in_batches(struct dyad_client *client, const char *const *fnames,
                                     size_t count, struct dyad_call *call, char *batch)
{
    struct dyad_request request = {.roles = DYAD_ROLE_ANY};
    for (size_t i = 0; i < count; i++) {
        dyad_rc_t rc = fnames[i] ? dyad_resolve(client, &request, fnames[i])
                                 : dyad_fail_null("dyad_prefetch");
        if (rc != DYAD_RC_OK)
            return rc == DYAD_RC_UNTRACKED ? dyad_fail_unmanaged(fnames[i]) : rc;
        call->rest_length = stpcpy(batch + call->rest_length, request.path) + 1 - batch;
        if (i + 1 < count && call->rest_length + DYAD_PATH_MAX <= DYAD_MAX_PAYLOAD)
            continue;
        if ((rc = dyad_send(client, call)) != DYAD_RC_OK)
            return rc;
        call->rest_length = 0;
    }
    return DYAD_RC_OK;
}

dyad_rc_t dyad_prefetch(dyad_ctx_t *ctx, const char *const *fnames, size_t count, bool should_wait)
{
    struct dyad_client *client;
    dyad_rc_t rc = dyad_enter(ctx, DYAD_ROLE_ANY, &client);
    if (rc != DYAD_RC_OK)
        return rc;
    char *batch = malloc(DYAD_MAX_PAYLOAD);
    struct dyad_call call = {
        .op = DYAD_OP_PREFETCH, .flags = should_wait ? DYAD_FLAG_WAIT : 0, .rest = batch};
    if (!fnames && count)
        rc = dyad_fail_null(__func__);
    else
        rc = batch ? prefetch_in_batches(client, fnames, count, &call, batch) : dyad_fail_memory();
    free(batch);
    dyad_client_release(client);
    return rc;
}
