#include "library.h"

#include <string.h>

#include <dyad/core/dyad_internal.h>

static const struct dyad_directory *directory_of(const struct dyad_client *client, bool producer)
{
    return producer ? &client->stub.producer : &client->stub.consumer;
}

bool dyad_internal_directory(const dyad_ctx_t *ctx, bool producer, char *path)
{
    struct dyad_client *client = dyad_ctx_client(ctx);
    bool found = client && directory_of(client, producer)->length;
    if (found)
        strcpy(path, directory_of(client, producer)->path);
    dyad_client_release(client);
    return found;
}

bool dyad_internal_name(const dyad_ctx_t *ctx, bool producer, const char *fname, char *name)
{
    struct dyad_request request = {.roles = producer ? DYAD_ROLE_PRODUCER : DYAD_ROLE_CONSUMER,
                                   .links_as_on_disk = true};
    struct dyad_client *client = dyad_ctx_client(ctx);
    bool found = client && fname && dyad_resolve(client, &request, fname) == DYAD_RC_OK;
    if (found)
        strcpy(name, dyad_name_in(directory_of(client, producer), request.path));
    dyad_client_release(client);
    return found;
}

bool dyad_internal_switch(const dyad_ctx_t *ctx, const char *key)
{
    struct dyad_client *client = dyad_ctx_client(ctx);
    bool on = client && dyad_stub_switch(&client->stub, key);
    dyad_client_release(client);
    return on;
}
