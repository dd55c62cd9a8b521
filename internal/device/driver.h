/* The part of the CUDA driver's interface that DYAD calls, declared here so that
 * the build needs no toolkit. A test in test/device compares it with cuda.h. */
#ifndef DYAD_DEVICE_DRIVER_H
#define DYAD_DEVICE_DRIVER_H

#include <stddef.h>

#define DYAD_CUDA_LIBRARY "libcuda.so.1"

typedef unsigned cu_result;
typedef unsigned long long cu_address;
typedef struct CUctx_st *cu_context;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;

/* Each is DYAD_ and the name in cuda.h. */
#define DYAD_CUDA_CONSTANTS(X)                    \
    X(CUDA_ERROR_INVALID_VALUE, 1)                \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)              \
    X(CUDA_ERROR_NOT_FOUND, 500)                  \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)    \
    X(CU_POINTER_ATTRIBUTE_CONTEXT, 1)            \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)        \
    X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)          \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)     \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)  \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)        \
    X(CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, 16)      \
    X(CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ, 1)   \
    X(CU_MEMORYTYPE_DEVICE, 2)                    \
    X(CU_STREAM_NON_BLOCKING, 1)                  \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)          \
    X(CU_EVENT_DISABLE_TIMING, 2)

#define DYAD_CUDA_ENUMERATOR(name, value) DYAD_##name = value,
enum { DYAD_CUDA_CONSTANTS(DYAD_CUDA_ENUMERATOR) };

/* The name, the suffix of its symbol, and the parameters. */
#define DYAD_CUDA_FUNCTIONS(X)                                                  \
    X(cuGetErrorString, "", (cu_result, const char **))                         \
    X(cuPointerGetAttribute, "", (void *, unsigned, cu_address))                \
    X(cuPointerGetAttributes, "", (unsigned, unsigned *, void **, cu_address))  \
    X(cuDeviceGet, "", (int *, int))                                            \
    X(cuDevicePrimaryCtxRetain, "", (cu_context *, int))                        \
    X(cuDevicePrimaryCtxRelease, "_v2", (int))                                  \
    X(cuCtxGetCurrent, "", (cu_context *))                                      \
    X(cuCtxGetDevice, "", (int *))                                              \
    X(cuCtxPushCurrent, "_v2", (cu_context))                                    \
    X(cuCtxPopCurrent, "_v2", (cu_context *))                                   \
    X(cuThreadExchangeStreamCaptureMode, "", (unsigned *))                      \
    X(cuMemAllocHost, "_v2", (void **, size_t))                                 \
    X(cuMemGetAddressRange, "_v2", (cu_address *, size_t *, cu_address))        \
    X(cuMemcpyAsync, "", (cu_address, cu_address, size_t, cu_stream))           \
    X(cuStreamCreate, "", (cu_stream *, unsigned))                              \
    X(cuStreamDestroy, "_v2", (cu_stream))                                      \
    X(cuStreamIsCapturing, "", (cu_stream, unsigned *))                         \
    X(cuStreamSynchronize, "", (cu_stream))                                     \
    X(cuEventCreate, "", (cu_event *, unsigned))                                \
    X(cuEventDestroy, "_v2", (cu_event))                                        \
    X(cuEventRecord, "", (cu_event, cu_stream))                                 \
    X(cuEventSynchronize, "", (cu_event))

#define DYAD_CUDA_MEMBER(name, suffix, parameters) cu_result(*name) parameters;
struct dyad_driver {
    DYAD_CUDA_FUNCTIONS(DYAD_CUDA_MEMBER)
};

#pragma GCC visibility push(hidden)

struct dyad_fault;

/* Returns the driver if the program has loaded it, or else NULL with a fault.
 * Without it there can be no device memory, so this never loads it. */
const struct dyad_driver *dyad_driver_open(struct dyad_fault *fault);

/* Returns 0 for success. Otherwise records "cannot ACTION" and the driver's reason. */
int dyad_driver_check(cu_result result, const char *action, struct dyad_fault *fault);

/* What a thread had before dyad_driver_enter. */
struct dyad_driver_visit {
    unsigned capture_mode;
};

/* Makes a context current. After success, dyad_driver_leave must follow on the same thread. */
cu_result dyad_driver_enter(cu_context context, struct dyad_driver_visit *visit);
void dyad_driver_leave(struct dyad_driver_visit *visit);

#pragma GCC visibility pop

#endif
