/* The lifetimes of clients and contexts. */
#include "library.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

static pthread_mutex_t library_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct dyad_client *all_clients;
static struct dyad_ctx *all_contexts; /* keeps leak checkers quiet */

void dyad_lock(void)
{
    pthread_mutex_lock(&library_mutex);
}

void dyad_unlock(void)
{
    pthread_mutex_unlock(&library_mutex);
}

__attribute__((constructor)) static void hold_lock_across_fork(void)
{
    pthread_atfork(dyad_lock, dyad_unlock, dyad_unlock);
}

static size_t count_strings(const char *const *strings)
{
    size_t count = 0;
    while (strings && strings[count])
        count++;
    return count;
}

static int init_stub(struct dyad_stub *stub, const char *const *overrides,
                     const struct dyad_stub *base)
{
    size_t count = count_strings(overrides);
    size_t inherited = base ? base->settings_length + 2 : count_strings((const char **)environ);
    const char **settings = calloc(count + inherited + 1, sizeof *settings);
    if (!settings)
        return dyad_fail_memory();
    for (size_t i = 0; i < count; i++)
        settings[i] = overrides[i];

    char flux_uri[sizeof "FLUX_URI=" + sizeof base->flux_uri];
    char job[sizeof "SLURM_JOB_ID=" + sizeof base->job];
    if (base) {
        snprintf(flux_uri, sizeof flux_uri, "FLUX_URI=%s", base->flux_uri);
        settings[count++] = flux_uri;
        snprintf(job, sizeof job, "SLURM_JOB_ID=%s", base->job);
        settings[count++] = job;
        for (size_t at = 0; at < base->settings_length; at += strlen(base->settings + at) + 1)
            settings[count++] = base->settings + at;
    } else {
        for (size_t i = 0; i < inherited; i++)
            settings[count++] = environ[i];
    }
    const char *culprit = "a setting";
    int error = dyad_stub_init(stub, settings, &culprit);
    free(settings);
    errno = error;
    return error ? dyad_fail(DYAD_RC_NOCTX, error, "%s cannot be used: %m", culprit) : 0;
}

static bool same_settings(const struct dyad_stub *a, const struct dyad_stub *b)
{
    return a->settings_length == b->settings_length &&
           memcmp(a->settings, b->settings, a->settings_length) == 0 &&
           strcmp(a->flux_uri, b->flux_uri) == 0 && strcmp(a->job, b->job) == 0;
}

struct dyad_client *dyad_client_new(const char *const *overrides, const struct dyad_client *base)
{
    struct dyad_client *fresh = calloc(1, sizeof *fresh);
    if (!fresh) {
        dyad_fail_memory();
        return NULL;
    }
    if (init_stub(&fresh->stub, overrides, base ? &base->stub : NULL) != 0) {
        free(fresh);
        return NULL;
    }

    dyad_lock();
    struct dyad_client *client = all_clients;
    while (client && !same_settings(&client->stub, &fresh->stub))
        client = client->next;
    if (!client) {
        fresh->next = all_clients;
        all_clients = client = fresh;
    }
    client->references++;
    dyad_unlock();

    if (client != fresh) {
        dyad_stub_close(&fresh->stub);
        free(fresh);
    }
    return client;
}

bool dyad_client_has_directory(const struct dyad_client *client)
{
    return client && (client->stub.producer.length || client->stub.consumer.length);
}

bool dyad_client_check(struct dyad_client *client)
{
    if (!dyad_client_has_directory(client))
        return true;
    char line[DYAD_ERROR_MAX] = "";
    struct dyad_call call = {.op = DYAD_OP_HELLO, .error = line, .error_capacity = sizeof line};
    int error = dyad_stub_call(&client->stub, &call);
    /* A program may start before its service does. */
    if (error == 0 || error == ECONNREFUSED)
        return true;
    if (line[0])
        dyad_fail(DYAD_RC_NOCTX, error, "%s", line);
    else
        dyad_fail_plainly(DYAD_RC_NOCTX, error, NULL);
    return false;
}

void dyad_client_release(struct dyad_client *client)
{
    if (!client)
        return;
    dyad_lock();
    bool last = --client->references == 0;
    if (last) {
        struct dyad_client **link = &all_clients;
        while (*link != client)
            link = &(*link)->next;
        *link = client->next;
    }
    dyad_unlock();
    if (last) {
        int saved = errno;
        dyad_stub_close(&client->stub);
        free(client);
        errno = saved;
    }
}

struct dyad_ctx *dyad_ctx_new(void)
{
    struct dyad_ctx *ctx = calloc(1, sizeof *ctx);
    if (!ctx) {
        dyad_fail_memory();
        return NULL;
    }
    dyad_lock();
    ctx->next = all_contexts;
    all_contexts = ctx;
    dyad_unlock();
    return ctx;
}

void dyad_ctx_replace(struct dyad_ctx *ctx, struct dyad_client *client)
{
    dyad_lock();
    struct dyad_client *old = ctx->client;
    ctx->client = client;
    dyad_unlock();
    dyad_client_release(old);
}

struct dyad_client *dyad_ctx_client(const struct dyad_ctx *ctx)
{
    if (!ctx)
        return NULL;
    dyad_lock();
    struct dyad_client *client = ctx->client;
    if (client)
        client->references++;
    dyad_unlock();
    return client;
}
