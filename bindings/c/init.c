/* The calling thread's context. */
#include "library.h"

#include <errno.h>
#include <string.h>

#include <dyad/common/dyad_envs.h>

const struct dyad_ctx dyad_ctx_default = {0};

/* Only its thread changes thread_ctx->client, so that thread reads it freely. */
static __thread struct dyad_ctx *thread_ctx;

dyad_ctx_t *dyad_ctx_get(void)
{
    return thread_ctx && thread_ctx->client ? thread_ctx : NULL;
}

static bool initialised(void)
{
    return thread_ctx && dyad_client_has_directory(thread_ctx->client);
}

/* Makes the client, which may be NULL after a failure, this thread's. */
static bool install(struct dyad_client *client, bool check)
{
    if (client && (!check || dyad_client_check(client)) &&
        (thread_ctx || (thread_ctx = dyad_ctx_new()))) {
        dyad_ctx_replace(thread_ctx, client);
        return true;
    }
    dyad_client_release(client);
    return false;
}

static dyad_rc_t start_with(struct dyad_client *client, bool check)
{
    static bool warned;
    if (!install(client, check))
        return DYAD_RC_NOCTX;
    if (!initialised() && !__atomic_exchange_n(&warned, true, __ATOMIC_RELAXED))
        dyad_stub_print("no file is managed: set " DYAD_PATH_PRODUCER_ENV
                        " or " DYAD_PATH_CONSUMER_ENV ", or use dyad run",
                        NULL);
    return DYAD_RC_OK;
}

static char *format_setting(const char *key, const char *value)
{
    char *setting;
    return asprintf(&setting, "%s=%s", key, value ? value : "") < 0 ? NULL : setting;
}

dyad_rc_t dyad_init(bool debug, bool check, bool shared_storage, bool reinit, bool async_publish,
                    bool fsync_write, unsigned int key_depth, unsigned int key_bins,
                    unsigned int service_mux, const char *kvs_namespace,
                    const char *prod_managed_path, const char *cons_managed_path,
                    bool relative_to_managed_path, const char *dtl_mode_str,
                    dyad_dtl_comm_mode_t dtl_comm_mode, void *flux_handle)
{
    (void)check, (void)key_depth, (void)key_bins, (void)dtl_comm_mode, (void)flux_handle;
    if (initialised() && !reinit)
        return DYAD_RC_OK;

    char mux[16];
    snprintf(mux, sizeof mux, "%u", service_mux ? service_mux : 1);
    const char *pairs[][2] = {
        {DYAD_SYNC_DEBUG_ENV, debug ? "1" : "0"},
        {DYAD_SHARED_STORAGE_ENV, shared_storage ? "1" : "0"},
        {DYAD_ASYNC_PUBLISH_ENV, async_publish ? "1" : "0"},
        {DYAD_FSYNC_WRITE_ENV, fsync_write ? "1" : "0"},
        {DYAD_PATH_RELATIVE_ENV, relative_to_managed_path ? "1" : "0"},
        {DYAD_SERVICE_MUX_ENV, mux},
        {DYAD_PATH_PRODUCER_ENV, prod_managed_path},
        {DYAD_PATH_CONSUMER_ENV, cons_managed_path},
        {DYAD_KVS_NAMESPACE_ENV,
         kvs_namespace && *kvs_namespace ? kvs_namespace : getenv(DYAD_KVS_NAMESPACE_ENV)},
        {DYAD_DTL_MODE_ENV,
         dtl_mode_str && *dtl_mode_str ? dtl_mode_str : getenv(DYAD_DTL_MODE_ENV)},
    };
    enum { COUNT = sizeof pairs / sizeof *pairs };
    char *settings[COUNT + 1] = {0};
    size_t made = 0;
    while (made < COUNT && (settings[made] = format_setting(pairs[made][0], pairs[made][1])))
        made++;
    dyad_rc_t rc = made < COUNT ? dyad_fail_memory()
                                : start_with(dyad_client_new((const char **)settings, NULL), true);
    while (made > 0)
        free(settings[--made]);
    return rc;
}

static dyad_rc_t start_from_environment(bool check)
{
    struct dyad_client *client = dyad_client_new(NULL, NULL);
    if (client && initialised() && !dyad_stub_switch(&client->stub, DYAD_REINIT_ENV)) {
        dyad_client_release(client);
        return DYAD_RC_OK;
    }
    return start_with(client, check);
}

dyad_rc_t dyad_init_env(dyad_dtl_comm_mode_t dtl_comm_mode, void *flux_handle)
{
    (void)dtl_comm_mode, (void)flux_handle;
    return start_from_environment(true);
}

void dyad_ctx_init(dyad_dtl_comm_mode_t dtl_comm_mode, void *flux_handle)
{
    (void)dtl_comm_mode, (void)flux_handle;
    start_from_environment(false);
}

static dyad_rc_t change_setting(const char *key, const char *value, dyad_rc_t failure)
{
    if (!dyad_ctx_get())
        return dyad_fail(DYAD_RC_NOCTX, EINVAL, "%s cannot be set before dyad_init", key);
    if (value && !*value)
        return dyad_fail(failure, EINVAL, "%s cannot be set to an empty string", key);
    char *settings[] = {format_setting(key, value), NULL};
    if (!settings[0])
        return dyad_fail_memory();
    struct dyad_client *client = dyad_client_new((const char **)settings, thread_ctx->client);
    free(settings[0]);
    return install(client, true) ? DYAD_RC_OK : failure;
}

dyad_rc_t dyad_set_prod_path(const char *path)
{
    return change_setting(DYAD_PATH_PRODUCER_ENV, path, DYAD_RC_BADMANAGEDPATH);
}

dyad_rc_t dyad_set_cons_path(const char *path)
{
    return change_setting(DYAD_PATH_CONSUMER_ENV, path, DYAD_RC_BADMANAGEDPATH);
}

dyad_rc_t dyad_set_and_init_dtl_mode(const char *dtl_mode_name, dyad_dtl_comm_mode_t dtl_comm_mode)
{
    (void)dtl_comm_mode;
    return change_setting(DYAD_DTL_MODE_ENV, dtl_mode_name ? dtl_mode_name : "", DYAD_RC_BADDTLMODE);
}

dyad_rc_t dyad_clear(void)
{
    if (!initialised())
        return DYAD_RC_OK;
    const char *settings[] = {DYAD_PATH_PRODUCER_ENV "=", DYAD_PATH_CONSUMER_ENV "=", NULL};
    return install(dyad_client_new(settings, thread_ctx->client), false) ? DYAD_RC_OK
                                                                         : DYAD_RC_SYSFAIL;
}

dyad_rc_t dyad_finalize(void)
{
    if (thread_ctx)
        dyad_ctx_replace(thread_ctx, NULL);
    return DYAD_RC_OK;
}

void dyad_ctx_fini(void)
{
    dyad_finalize();
}
