/* Describing and reading files without fetching them. */
#include "library.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "../../internal/device/device.h"

static dyad_rc_t locate(struct dyad_client *client, struct dyad_request *request, const char *fname,
                        uint32_t flags, struct dyad_location *location)
{
    request->call = (struct dyad_call){
        .op = DYAD_OP_LOCATE, .flags = flags, .answer = location, .answer_capacity = sizeof *location};
    dyad_rc_t rc = dyad_send_at(client, request, fname);
    /* A link that was not here before is now, and the next try follows it. */
    for (int links = 0; rc == DYAD_RC_OK && S_ISLNK(location->mode); links++)
        rc = links < DYAD_LINKS_TO_FOLLOW ? dyad_send_at(client, request, fname)
                                          : dyad_fail_plainly(DYAD_RC_BADFIO, ELOOP, fname);
    return rc;
}

static dyad_rc_t fill_metadata(struct dyad_client *client, const char *fname, bool should_wait,
                               dyad_metadata_t **mdata)
{
    struct dyad_request request = {.roles = DYAD_ROLE_CONSUMER};
    struct dyad_location location = {0};
    dyad_rc_t rc = locate(client, &request, fname, should_wait ? DYAD_FLAG_WAIT : 0, &location);
    /* Callers probe with this call, so neither of these is worth a line. */
    if (rc == DYAD_RC_UNTRACKED)
        return dyad_fail_plainly(rc, EINVAL, fname);
    if (rc != DYAD_RC_OK)
        return rc == DYAD_RC_NOTFOUND && errno == ENOENT ? DYAD_RC_BADMETADATA : rc;

    if (!*mdata && !(*mdata = malloc(sizeof **mdata)))
        return dyad_fail_memory();
    (*mdata)->fpath = strdup(dyad_name_in(&client->stub.consumer, request.path));
    (*mdata)->owner_rank = location.rank;
    return (*mdata)->fpath ? DYAD_RC_OK : dyad_fail_memory();
}

dyad_rc_t dyad_get_metadata(dyad_ctx_t *ctx, const char *fname, bool should_wait,
                            dyad_metadata_t **mdata)
{
    struct dyad_client *client;
    dyad_rc_t rc = dyad_enter(ctx, DYAD_ROLE_ANY, &client);
    if (rc == DYAD_RC_OK)
        rc = fname && mdata ? fill_metadata(client, fname, should_wait, mdata)
                            : dyad_fail_null(__func__);
    dyad_client_release(client);
    if (rc != DYAD_RC_OK)
        dyad_free_metadata(mdata);
    return rc;
}

dyad_rc_t dyad_free_metadata(dyad_metadata_t **mdata)
{
    if (mdata && *mdata) {
        free((*mdata)->fpath);
        free(*mdata);
        *mdata = NULL;
    }
    return DYAD_RC_OK;
}

/* LOCATE waits always or never. To wait only where open or stat would, this first
 * sends a READ of no bytes or a STAT. */
static dyad_rc_t wait_by_the_rules(struct dyad_client *client, struct dyad_request *request,
                                   const char *fname, bool as_open)
{
    if (!as_open && !dyad_stub_setting(&client->stub, "DYAD_TASK_IN"))
        return DYAD_RC_OK;
    request->call = (struct dyad_call){.op = as_open ? DYAD_OP_READ : DYAD_OP_STAT};
    dyad_rc_t rc = dyad_send_at(client, request, fname);
    if (rc == DYAD_RC_OK && request->call.outcome & DYAD_OUTCOME_PLACEHOLDER)
        syscall(SYS_close, request->call.placeholder);
    return rc == DYAD_RC_BADFIO && errno == EISDIR ? DYAD_RC_OK : rc;
}

dyad_rc_t dyad_stat(dyad_ctx_t *ctx, const char *fname, bool should_wait, dyad_file_info_t *info)
{
    struct dyad_request request = {.roles = DYAD_ROLE_ANY};
    struct dyad_location location = {0};
    struct dyad_client *client;
    dyad_rc_t rc = dyad_enter(ctx, request.roles, &client);
    if (rc == DYAD_RC_OK)
        rc = fname && info ? wait_by_the_rules(client, &request, fname, should_wait)
                           : dyad_fail_null(__func__);
    if (rc == DYAD_RC_OK)
        rc = locate(client, &request, fname, 0, &location);
    dyad_client_release(client);
    if (rc == DYAD_RC_OK)
        *info = (dyad_file_info_t){location.version, location.size, location.mtime_ns,
                                   location.mode, location.rank};
    return rc == DYAD_RC_UNTRACKED ? dyad_fail_unmanaged(fname) : rc;
}

/* stream is NULL unless the caller has said that the buffer is for CUDA. */
static dyad_rc_t read_range(dyad_ctx_t *ctx, const char *fname, uint64_t version, int64_t offset,
                            void *buffer, size_t length, void *const *stream, size_t *count)
{
    if (count)
        *count = 0;
    if (!fname || !count || (!buffer && length))
        return dyad_fail_null(stream ? "dyad_read_range_cuda" : "dyad_read_range");
    if (offset < 0)
        return dyad_fail(DYAD_RC_BADBUF, EINVAL, "%s: the offset %lld is negative", fname,
                         (long long)offset);
    if (length > (uint64_t)(INT64_MAX - offset))
        length = INT64_MAX - offset;
    struct dyad_request request = {
        .call = {.op = DYAD_OP_READ, .a = offset, .b = (int64_t)length, .version = version,
                 .into = buffer, .into_capacity = length},
        .roles = DYAD_ROLE_ANY};
    dyad_rc_t rc = length && (stream || !dyad_host_can_write((uintptr_t)buffer))
                       ? dyad_request_to_device(ctx, &request, fname, stream ? *stream : NULL, !stream)
                       : dyad_request(ctx, &request, fname);
    if (rc == DYAD_RC_OK)
        *count = (size_t)request.call.value;
    return rc;
}

dyad_rc_t dyad_read_range(dyad_ctx_t *ctx, const char *fname, uint64_t version, int64_t offset,
                          void *buffer, size_t length, size_t *count)
{
    return read_range(ctx, fname, version, offset, buffer, length, NULL, count);
}

dyad_rc_t dyad_read_range_cuda(dyad_ctx_t *ctx, const char *fname, uint64_t version, int64_t offset,
                               void *buffer, size_t length, void *stream, size_t *count)
{
    return read_range(ctx, fname, version, offset, buffer, length, &stream, count);
}
