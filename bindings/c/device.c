/* Ranged reads into CUDA device memory. */
#include "library.h"

#include <errno.h>

#include "../../internal/device/device.h"

struct destination {
    struct dyad_pipeline *pipeline;
    uintptr_t address;
    struct dyad_fault fault;
};

static int place_piece(void *context, size_t position, size_t length, dyad_receive *receive, void *source)
{
    struct destination *to = context;
    return dyad_pipeline_write(to->pipeline, to->address + position, length, receive, source, &to->fault);
}

static dyad_rc_t fail_device(const struct dyad_fault *fault, const char *fname)
{
    bool bad_buffer = fault->error == EINVAL || fault->error == EFAULT;
    return dyad_fail(bad_buffer ? DYAD_RC_BADBUF : DYAD_RC_SYSFAIL, fault->error, "%s: %s", fname, fault->text);
}

dyad_rc_t dyad_request_through(const struct dyad_ctx *ctx, struct dyad_request *request, const char *fname,
                               struct dyad_pipeline *pipeline)
{
    struct destination to = {.pipeline = pipeline, .address = (uintptr_t)request->call.into};
    request->call.place = place_piece;
    request->call.context = &to;
    dyad_rc_t rc = dyad_request(ctx, request, fname);
    request->call.context = NULL;
    int error = errno;
    dyad_pipeline_flush(pipeline, &to.fault);
    errno = error;
    return to.fault.error ? fail_device(&to.fault, fname) : rc;
}

dyad_rc_t dyad_request_to_device(const struct dyad_ctx *ctx, struct dyad_request *request, const char *fname,
                                 void *stream, bool guessed)
{
    struct dyad_device_range range;
    struct dyad_fault fault = {0};
    if (dyad_device_open(&range, (uintptr_t)request->call.into, request->call.into_capacity, (uintptr_t)stream, &fault))
        return guessed && fault.error == ENODEV
                   ? dyad_fail(DYAD_RC_BADBUF, EFAULT, "%s: the buffer is not writable, and %s", fname, fault.text)
                   : fail_device(&fault, fname);
    dyad_rc_t rc = dyad_request_through(ctx, request, fname, range.pipeline);
    int error = errno;
    dyad_device_close(&range);
    errno = error;
    return rc;
}
