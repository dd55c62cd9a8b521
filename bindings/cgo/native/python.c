/* The calls that only pydyad makes. Results through char ** are the caller's
 * to pass to dyad_py_free, also after a failure. */
#include "../../c/library.h"

#include <errno.h>
#include <string.h>

#include <dyad/common/dyad_envs.h>

int dyad_go_status(char *settings, int length, char **text);

static pid_t go_process;

__attribute__((constructor)) static void note_go_process(void)
{
    go_process = getpid();
}

static const char *find_entry(const char *entries, size_t length, const char *prefix)
{
    for (size_t at = 0; at < length; at += strlen(entries + at) + 1)
        if (strncmp(entries + at, prefix, strlen(prefix)) == 0)
            return entries + at;
    return prefix;
}

/* Exchanges a client without directories for one with its service's, if one runs. */
static struct dyad_client *with_service_directories(struct dyad_client *client)
{
    struct dyad_stub probe = client->stub;
    probe.library = NULL; /* a service started just now would have none */
    char answer[4 * DYAD_PATH_MAX] = "", line[DYAD_ERROR_MAX];
    struct dyad_call call = {.op = DYAD_OP_HELLO, .answer = answer, .answer_capacity = sizeof answer - 1,
                             .error = line, .error_capacity = sizeof line};
    int error = dyad_stub_call(&probe, &call);
    if (error == ECONNREFUSED)
        return client;
    const char *settings[] = {find_entry(answer, call.answer_length, DYAD_PATH_PRODUCER_ENV "="),
                              find_entry(answer, call.answer_length, DYAD_PATH_CONSUMER_ENV "="), NULL};
    struct dyad_client *result = error ? NULL : dyad_client_new(settings, client);
    if (error)
        dyad_fail(DYAD_RC_NOCTX, error, "%s", line[0] ? line : strerror(error));
    dyad_client_release(client);
    return result;
}

/* Gives *ctx, or a new context if that is NULL, these settings on top of the environment's. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_py_init(dyad_ctx_t **ctx, const char *const *settings)
{
    struct dyad_client *client = dyad_client_new(settings, NULL);
    if (client && !dyad_client_has_directory(client))
        client = with_service_directories(client);
    if (client && dyad_client_check(client) && (*ctx || (*ctx = dyad_ctx_new()))) {
        dyad_ctx_replace(*ctx, client);
        return DYAD_RC_OK;
    }
    dyad_client_release(client);
    return DYAD_RC_NOCTX;
}

DYAD_DLL_EXPORTED void dyad_py_finalize(dyad_ctx_t *ctx)
{
    if (ctx)
        dyad_ctx_replace(ctx, NULL);
}

DYAD_DLL_EXPORTED void dyad_py_free(char *result)
{
    free(result);
}

struct collector {
    char **bytes;
    size_t *length;
};

static int collect_records(void *context, const void *bytes, size_t length)
{
    struct collector *collector = context;
    if (!bytes) {
        *collector->length = 0;
        return 0;
    }
    char *larger = realloc(*collector->bytes, *collector->length + length + 1);
    if (!larger)
        return ENOMEM;
    memcpy(larger + *collector->length, bytes, length);
    *collector->bytes = larger;
    *collector->length += length;
    return 0;
}

/* Gives the records of LIST, and the path and inode of the directory on disk that they add to. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_py_list(dyad_ctx_t *ctx, const char *fname, char *directory, uint64_t *inode,
                                         char **records, size_t *length)
{
    struct collector collector = {records, length};
    struct dyad_request request = {
        .call = {.op = DYAD_OP_LIST, .on_data = collect_records, .context = &collector},
        .roles = DYAD_ROLE_ANY};
    *length = 0;
    dyad_rc_t rc = dyad_request(ctx, &request, fname);
    if (rc == DYAD_RC_OK)
        strcpy(directory, request.path);
    *inode = (uint64_t)request.call.value;
    return rc;
}

/* dyad_unlink for a managed path, whose name is the consumer's. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_py_remove(dyad_ctx_t *ctx, const char *fname)
{
    struct dyad_request request = {.roles = DYAD_ROLE_ANY, .keep_link = true};
    struct dyad_client *client;
    dyad_rc_t rc = dyad_enter(ctx, request.roles, &client);
    if (rc == DYAD_RC_OK)
        rc = dyad_resolve(client, &request, fname);
    dyad_client_release(client);
    if (rc == DYAD_RC_OK)
        return dyad_unlink(ctx, request.path);
    return rc == DYAD_RC_UNTRACKED ? dyad_fail_unmanaged(fname) : rc;
}

/* Gives the records of CLEAN. A null fname means the whole namespace. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_py_clean(dyad_ctx_t *ctx, const char *fname, bool copies, bool dry_run, bool now,
                                          char **records, size_t *length)
{
    struct collector collector = {records, length};
    struct dyad_request request = {
        .call = {.op = DYAD_OP_CLEAN, .on_data = collect_records, .context = &collector,
                 .flags = (copies ? DYAD_FLAG_COPIES : 0) | (dry_run ? DYAD_FLAG_DRY_RUN : 0) |
                          (now ? DYAD_FLAG_NOW : 0)},
        .roles = DYAD_ROLE_ANY,
        .keep_link = true};
    *length = 0;
    if (fname)
        return dyad_request(ctx, &request, fname);
    struct dyad_client *client;
    dyad_rc_t rc = dyad_enter(ctx, request.roles, &client);
    if (rc == DYAD_RC_OK)
        rc = dyad_send(client, &request.call);
    dyad_client_release(client);
    return rc;
}

DYAD_DLL_EXPORTED dyad_rc_t dyad_py_status(dyad_ctx_t *ctx, char **json)
{
    if (getpid() != go_process)
        return dyad_fail(DYAD_RC_SYSFAIL, ENOTSUP,
                         "status needs the Go runtime, which a forked child lacks; "
                         "call it in the parent, or run `dyad status --json`");
    struct dyad_client *client = dyad_ctx_client(ctx);
    if (!client)
        return dyad_fail(DYAD_RC_NOCTX, EINVAL, "not initialised, or finalized already");
    const struct dyad_stub *stub = &client->stub;
    char settings[sizeof "FLUX_URI=" + sizeof "SLURM_JOB_ID=" + sizeof *stub];
    int length = sprintf(settings, "FLUX_URI=%s", stub->flux_uri) + 1;
    length += sprintf(settings + length, "SLURM_JOB_ID=%s", stub->job) + 1;
    memcpy(settings + length, stub->settings, stub->settings_length);
    length += (int)stub->settings_length;
    dyad_client_release(client);

    int error = dyad_go_status(settings, length, json);
    return error ? dyad_fail(DYAD_RC_FLUXFAIL, error, "%s", *json) : DYAD_RC_OK;
}
