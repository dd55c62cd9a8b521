/* Reading a file as it grows. */
#include "library.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/syscall.h>

dyad_rc_t dyad_follow(dyad_ctx_t *ctx, const char *fname, bool until_sealed, int *fd)
{
    if (fd)
        *fd = -1;
    if (!fname || !fd)
        return dyad_fail_null(__func__);
    struct dyad_request request = {.call = {.op = DYAD_OP_FOLLOW, .flags = until_sealed ? DYAD_FLAG_APPEND : 0},
                                   .roles = DYAD_ROLE_ANY};
    dyad_rc_t rc = dyad_request(ctx, &request, fname);
    if (rc == DYAD_RC_OK)
        *fd = request.call.placeholder;
    return rc;
}

/* The kernel says only that the stream has failed, and the service knows why. */
static dyad_rc_t explain(dyad_ctx_t *ctx, int fd)
{
    struct stat status = {0};
    struct dyad_client *client;
    dyad_rc_t rc = dyad_enter(ctx, DYAD_ROLE_ANY, &client);
    if (rc != DYAD_RC_OK)
        return rc;
    syscall(SYS_fstat, fd, &status);
    struct dyad_call call = {.op = DYAD_OP_STREAM_ERROR, .a = (int64_t)status.st_ino};
    do
        rc = dyad_send(client, &call);
    while (rc != DYAD_RC_OK && errno == EINTR);
    dyad_client_release(client);
    return rc;
}

dyad_rc_t dyad_follow_read(dyad_ctx_t *ctx, int fd, void *buffer, size_t length, size_t *count)
{
    if (count)
        *count = 0;
    if (!count || (!buffer && length))
        return dyad_fail_null(__func__);
    ssize_t got = read(fd, buffer, length);
    if (got < 0)
        return errno == ECONNRESET ? explain(ctx, fd) : dyad_fail_plainly(DYAD_RC_SYSFAIL, errno, "a stream");
    *count = (size_t)got;
    return DYAD_RC_OK;
}
