#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "device.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pinned.h"

bool dyad_host_can_write(uintptr_t address)
{
    /* The kernel ORs 0 into the word, atomically, and gives EFAULT where we would crash. */
    uint32_t nobody_waits = 0;
    int saved = errno;
    bool faulted = syscall(SYS_futex, &nobody_waits, FUTEX_WAKE_OP_PRIVATE, 0, 0UL, address & ~(uintptr_t)3,
                           FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0)) < 0 &&
                   errno == EFAULT;
    errno = saved;
    return !faulted;
}

/* What the driver knows of an address. */
struct allocation {
    unsigned type; /* 0 if it knows nothing */
    cu_context context;
    int ordinal;
    cu_address start;
    size_t size;
};

/* The process in which the driver has answered. Its locks, and ours, are of no use in another. */
static _Atomic pid_t driver_process;

static int find_allocation(const struct dyad_driver *driver, uintptr_t address, struct allocation *found,
                           struct dyad_fault *fault)
{
    unsigned attributes[] = {DYAD_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, DYAD_CU_POINTER_ATTRIBUTE_CONTEXT,
                             DYAD_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, DYAD_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                             DYAD_CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&found->type, &found->context, &found->ordinal, &found->start, &found->size};
    pid_t self = getpid(), owner = driver_process;
    cu_result result = owner && owner != self
                           ? DYAD_CUDA_ERROR_NOT_INITIALIZED
                           : driver->cuPointerGetAttributes(sizeof values / sizeof *values, attributes, values, address);
    if (result == DYAD_CUDA_ERROR_NOT_INITIALIZED)
        return dyad_fault_set(fault, ENOTSUP,
                              "CUDA is not initialised in this process; a forked child cannot use its "
                              "parent's devices, so start workers with spawn or exec");
    if (!result)
        driver_process = self;
    return dyad_driver_check(result, "look the buffer up", fault);
}

static int refuse_short(size_t length, size_t room, struct dyad_fault *fault)
{
    return dyad_fault_set(fault, EINVAL, "the buffer is too short: %zu bytes were asked for, and its memory ends after %zu",
                          length, room);
}

static int check_bounds(const struct allocation *found, uintptr_t address, size_t length, struct dyad_fault *fault)
{
    if (found->type) {
        size_t room = found->start + found->size - address;
        return length > room ? refuse_short(length, room, fault) : 0;
    }
    /* Where the device shares the host's page tables, its arrays may come from malloc. */
    if (length <= UINTPTR_MAX - address && dyad_host_can_write(address) && dyad_host_can_write(address + length - 1))
        return 0;
    return dyad_fault_set(fault, EFAULT, "the buffer is neither device memory nor writable host memory");
}

/* An allocation may be a reserved range, of which only parts are mapped. The driver
 * takes an address between them for the host's, and crashes as it copies there. */
static int check_mappings(const struct dyad_driver *driver, uintptr_t address, size_t length, struct dyad_fault *fault)
{
    cu_address base;
    size_t size;
    for (cu_address at = address; at - address < length; at = base + size) {
        cu_result result = driver->cuMemGetAddressRange(&base, &size, at);
        if (result == DYAD_CUDA_ERROR_NOT_FOUND || result == DYAD_CUDA_ERROR_INVALID_VALUE)
            return refuse_short(length, at - address, fault);
        if (result)
            return dyad_driver_check(result, "use the buffer's device", fault);
        unsigned access = 0;
        driver->cuPointerGetAttribute(&access, DYAD_CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, at);
        if (access == DYAD_CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ)
            return dyad_fault_set(fault, EFAULT, "the buffer is read-only device memory");
    }
    return 0;
}

/* Memory from cudaMallocAsync, cuMemMap or malloc has no context. It gets the thread's,
 * if that is on the right device, or else the one that the CUDA runtime would use. */
static cu_result choose_context(const struct dyad_driver *driver, const struct allocation *found,
                                cu_context *context, int *retained)
{
    if ((*context = found->context))
        return 0;
    int device, current_device = -1;
    cu_result result = driver->cuDeviceGet(&device, found->type ? found->ordinal : 0);
    if (!result)
        result = driver->cuCtxGetCurrent(context);
    if (!result && *context)
        result = driver->cuCtxGetDevice(&current_device);
    if (result || (*context && (current_device == device || !found->type)))
        return result;
    if (!(result = driver->cuDevicePrimaryCtxRetain(context, device)))
        *retained = device;
    return result;
}

/* The copies do not go on the caller's stream: there they would tie up the shared
 * buffers for as long as the caller's kernels run. */
static int await_stream(const struct dyad_driver *driver, cu_stream stream, struct dyad_fault *fault)
{
    unsigned capturing = 0;
    cu_result result = driver->cuStreamIsCapturing(stream, &capturing);
    if (capturing || result == DYAD_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return dyad_fault_set(fault, ENOTSUP, "the buffer's stream is capturing a graph, which cannot hold a read");
    if (!result)
        result = driver->cuStreamSynchronize(stream);
    return dyad_driver_check(result, "wait for the buffer's stream", fault);
}

static int open_range(struct dyad_device_range *range, uintptr_t address, size_t length, cu_stream stream,
                      struct dyad_fault *fault)
{
    const struct dyad_driver *driver = dyad_driver_open(fault);
    struct allocation found = {0};
    if (!driver || find_allocation(driver, address, &found, fault) || check_bounds(&found, address, length, fault))
        return fault->error;

    cu_context context;
    struct dyad_driver_visit visit;
    cu_result result = choose_context(driver, &found, &context, &range->retained);
    if (result || (result = dyad_driver_enter(context, &visit)))
        return dyad_driver_check(result, "use the buffer's device", fault);
    if (found.type == DYAD_CU_MEMORYTYPE_DEVICE)
        check_mappings(driver, address, length, fault);
    if (!fault->error && !await_stream(driver, stream, fault))
        range->pipeline = dyad_pinned_pipeline(driver, context, fault);
    dyad_driver_leave(&visit);
    return fault->error;
}

int dyad_device_open(struct dyad_device_range *range, uintptr_t address, size_t length, uintptr_t stream,
                     struct dyad_fault *fault)
{
    *range = (struct dyad_device_range){.retained = -1};
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    int error = open_range(range, address, length, (cu_stream)stream, fault);
    if (error)
        dyad_device_close(range);
    pthread_setcancelstate(cancel_state, NULL);
    return error;
}

void dyad_device_close(struct dyad_device_range *range)
{
    if (range->retained >= 0)
        dyad_driver_open(&(struct dyad_fault){0})->cuDevicePrimaryCtxRelease(range->retained);
}
