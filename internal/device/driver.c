#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "fault.h"

/* Set once, and without a lock, which a forked child could inherit locked. */
static struct dyad_driver *_Atomic opened;

/* Returns the name of a function that the library lacks, or NULL. */
static const char *bind_functions(struct dyad_driver *driver, void *library)
{
#define BIND(name, suffix, parameters)                  \
    if (!(driver->name = dlsym(library, #name suffix))) \
        return #name suffix;
    DYAD_CUDA_FUNCTIONS(BIND)
    return NULL;
}

const struct dyad_driver *dyad_driver_open(struct dyad_fault *fault)
{
    if (opened)
        return opened;
    void *library = dlopen(DYAD_CUDA_LIBRARY, RTLD_NOW | RTLD_NOLOAD);
    if (!library) {
        dyad_fault_set(fault, ENODEV, "this process has no CUDA driver (%s), and so no device memory",
                       DYAD_CUDA_LIBRARY);
        return NULL;
    }
    struct dyad_driver *driver = malloc(sizeof *driver), *none = NULL;
    const char *missing;
    if (!driver)
        dyad_fault_set(fault, ENOMEM, "out of memory");
    else if ((missing = bind_functions(driver, library)))
        dyad_fault_set(fault, ENODEV, "the CUDA driver is too old: it lacks %s", missing);
    else if (atomic_compare_exchange_strong(&opened, &none, driver))
        return driver;
    free(driver);
    return none; /* another thread's, if that came first */
}

int dyad_driver_check(cu_result result, const char *action, struct dyad_fault *fault)
{
    if (!result)
        return 0;
    const char *reason = NULL;
    opened->cuGetErrorString(result, &reason);
    return dyad_fault_set(fault, result == DYAD_CUDA_ERROR_OUT_OF_MEMORY ? ENOMEM : EIO,
                          "cannot %s: %s (CUDA error %u)", action, reason ? reason : "unknown error", result);
}

cu_result dyad_driver_enter(cu_context context, struct dyad_driver_visit *visit)
{
    cu_result result = opened->cuCtxPushCurrent(context);
    if (result)
        return result;
    /* In the default mode, our waits would spoil a graph that another thread is capturing. */
    visit->capture_mode = DYAD_CU_STREAM_CAPTURE_MODE_RELAXED;
    if ((result = opened->cuThreadExchangeStreamCaptureMode(&visit->capture_mode)))
        opened->cuCtxPopCurrent(&context);
    return result;
}

void dyad_driver_leave(struct dyad_driver_visit *visit)
{
    cu_context ours;
    opened->cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
    opened->cuCtxPopCurrent(&ours);
}
