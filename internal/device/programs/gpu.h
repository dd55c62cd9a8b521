/* For programs that own device memory: the check, the benchmark and a test. */
#ifndef DYAD_DEVICE_GPU_H
#define DYAD_DEVICE_GPU_H

#include <dlfcn.h>
#include <stdio.h>

#include "../driver.h"

#define GPU_FUNCTIONS(X)                                      \
    X(cuInit, "", (unsigned))                                 \
    X(cuGetErrorString, "", (cu_result, const char **))       \
    X(cuDeviceGetCount, "", (int *))                          \
    X(cuDeviceGet, "", (int *, int))                          \
    X(cuDeviceGetName, "", (char *, int, int))                \
    X(cuDevicePrimaryCtxRetain, "", (cu_context *, int))      \
    X(cuDevicePrimaryCtxRelease, "_v2", (int))                \
    X(cuCtxSetCurrent, "", (cu_context))                      \
    X(cuMemAlloc, "_v2", (cu_address *, size_t))              \
    X(cuMemFree, "_v2", (cu_address))                         \
    X(cuMemcpyDtoH, "_v2", (void *, cu_address, size_t))

static struct {
    GPU_FUNCTIONS(DYAD_CUDA_MEMBER)
} gpu;

/* Each function here returns NULL, or why it failed. */

static inline const char *gpu_reason(cu_result result)
{
    const char *reason = NULL;
    if (result && (gpu.cuGetErrorString(result, &reason) || !reason))
        return "unknown CUDA error";
    return reason;
}

/* Loads and starts the driver. */
static inline const char *gpu_start(int *count)
{
    void *library = dlopen(DYAD_CUDA_LIBRARY, RTLD_NOW);
    if (!library)
        return dlerror();
#define GPU_BIND(name, suffix, parameters)          \
    if (!(gpu.name = dlsym(library, #name suffix))) \
        return dlerror();
    GPU_FUNCTIONS(GPU_BIND)
    cu_result result = gpu.cuInit(0);
    if (!result)
        result = gpu.cuDeviceGetCount(count);
    return result || *count ? gpu_reason(result) : "the driver finds no device";
}

/* Allocates in a device's primary context, which it retains and makes current. */
static inline const char *gpu_allocate(int ordinal, size_t size, cu_address *address)
{
    int device;
    cu_context context;
    cu_result result = gpu.cuDeviceGet(&device, ordinal);
    if (!result)
        result = gpu.cuDevicePrimaryCtxRetain(&context, device);
    if (!result)
        result = gpu.cuCtxSetCurrent(context);
    return gpu_reason(result ? result : gpu.cuMemAlloc(address, size));
}

static inline const char *gpu_read(void *to, cu_address from, size_t size)
{
    return gpu_reason(gpu.cuMemcpyDtoH(to, from, size));
}

#endif
