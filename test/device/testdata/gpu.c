/* gpu CASE PATH ORIGINAL: reads into real devices. It is built with the toolkit's own header. */
#include <cuda.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "ranges.h"

#define CUDA(call)                                                                  \
    do {                                                                            \
        CUresult result = (call);                                                   \
        if (result != CUDA_SUCCESS) {                                               \
            fprintf(stderr, "%s:%d: %s gave %d\n", __FILE__, __LINE__, #call, result); \
            exit(1);                                                                \
        }                                                                           \
    } while (0)
#define FAILS(call, rc, error, text) CHECK((call) == (rc) && errno == (error) && strstr(dyad_error_text(), text))

/* The primary context of every device, and with `contexts` another on the first. */
static CUcontext all_contexts[65];
static int context_count;

static CUdeviceptr on_device(const char *memory) { return (CUdeviceptr)memory; }

/* The contexts take turns, so that a case with many buffers uses all devices at once. */
static char *allocate(size_t size)
{
    static int turn;
    CUdeviceptr memory;
    CUDA(cuCtxPushCurrent(all_contexts[turn++ % context_count]));
    CUDA(cuMemAlloc(&memory, size));
    CUDA(cuCtxPopCurrent(NULL));
    return (char *)memory;
}

/* The test pops each context again, so that the library has to find the right one itself. */
static void push_context_of(const char *memory)
{
    CUcontext context = NULL;
    cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, on_device(memory));
    CUDA(cuCtxPushCurrent(context ? context : all_contexts[0]));
}

static void set_bytes(char *memory, int value, size_t size)
{
    push_context_of(memory);
    CUDA(cuMemsetD8Async(on_device(memory), (unsigned char)value, size, NULL));
    CUDA(cuCtxPopCurrent(NULL));
}

static void get_bytes(char *to, const char *memory, size_t size)
{
    push_context_of(memory);
    CUDA(cuMemcpy((CUdeviceptr)to, on_device(memory), size));
    CUDA(cuCtxPopCurrent(NULL));
}

static dyad_rc_t read_range(uint64_t version, int64_t offset, char *memory, size_t length, size_t *count)
{
    CUcontext before, after;
    CUDA(cuCtxGetCurrent(&before));
    dyad_rc_t rc = dyad_read_range(ctx, path, version, offset, memory, length, count);
    int error = errno;
    CUDA(cuCtxGetCurrent(&after));
    CHECK(before == after);
    errno = error;
    return rc;
}

static CUcontext new_context(void)
{
    CUcontext context;
#if CUDA_VERSION >= 13000
    CUDA(cuCtxCreate(&context, NULL, 0, 0));
#else
    CUDA(cuCtxCreate(&context, 0, 0));
#endif
    CUDA(cuCtxPopCurrent(NULL));
    return context;
}

static void contexts(void)
{
    all_contexts[context_count++] = new_context();
    concurrent_callers();
}

/* The library's buffers go with their context, whose handle the next one may get. */
static void reset(void)
{
    context_count = 1;
    for (int i = 0; i < 3; i++) {
        check_range(allocate(2 * POOL + MARGIN), 0, i, 2 * POOL);
        CUDA(cuDevicePrimaryCtxReset(0));
        CUDA(cuDevicePrimaryCtxRetain(&all_contexts[0], 0));
    }
    for (int i = 0; i < 3; i++) {
        all_contexts[0] = new_context();
        check_range(allocate(2 * POOL + MARGIN), 0, i, 2 * POOL);
        CUDA(cuCtxDestroy(all_contexts[0]));
    }
}

static void dawdle(void *unused)
{
    (void)unused;
    usleep(200000);
}

static CUstream new_stream(unsigned flags)
{
    CUstream stream;
    CUDA(cuStreamCreate(&stream, flags));
    return stream;
}

/* Work that is queued before the read would overwrite it, if the read did not wait. */
static void check_follows(CUstream busy, CUstream named, char *memory)
{
    size_t count;
    CUDA(cuLaunchHostFunc(busy, dawdle, NULL));
    CUDA(cuMemsetD8Async(on_device(memory), 0, PIECE, busy));
    CHECK((named ? dyad_read_range_cuda(ctx, path, 0, 5, memory, PIECE, named, &count)
                 : read_range(0, 5, memory, PIECE, &count)) == DYAD_RC_OK);
    CUDA(cuCtxSynchronize());
    check_holds(memory, 5, PIECE);
}

static void streams(void)
{
    char *memory = allocate(PIECE + MARGIN);
    CUDA(cuCtxSetCurrent(all_contexts[0]));
    check_range(memory, 0, 0, PIECE); /* the first call pins memory, which may itself wait for the device */
    CUstream own = new_stream(CU_STREAM_NON_BLOCKING);
    check_follows(own, own, memory);
    check_follows(CU_STREAM_PER_THREAD, CU_STREAM_PER_THREAD, memory);
    check_follows(CU_STREAM_LEGACY, CU_STREAM_LEGACY, memory);
    check_follows(NULL, NULL, memory);
    check_follows(new_stream(CU_STREAM_DEFAULT), NULL, memory);
}

static void block_until_set(void *flag)
{
    while (!*(atomic_bool *)flag)
        usleep(1000);
}

static void other_streams_are_not_waited_for(void)
{
    char *memory = allocate(2 * POOL + MARGIN);
    CUDA(cuCtxSetCurrent(all_contexts[0]));
    check_range(memory, 0, 0, PIECE);
    CUstream idle = new_stream(CU_STREAM_NON_BLOCKING);
    atomic_bool done = false;
    size_t count;
    CUDA(cuLaunchHostFunc(NULL, block_until_set, &done));
    CHECK(dyad_read_range_cuda(ctx, path, 0, 9, memory, 2 * POOL, idle, &count) == DYAD_RC_OK);

    /* The bytes are there for any stream, with no further wait. */
    char *copy = malloc(count);
    CUDA(cuMemcpyDtoHAsync(copy, on_device(memory), count, idle));
    CUDA(cuStreamSynchronize(idle));
    CHECK(count == 2 * POOL && memcmp(copy, original + 9, count) == 0);
    done = true;
    CUDA(cuCtxSynchronize());
}

static void *read_beside_capture(void *memory)
{
    size_t count;
    CHECK(read_range(0, 3, memory, 2 * POOL, &count) == DYAD_RC_OK);
    return NULL;
}

static void graph_capture(void)
{
    char *memory = allocate(2 * POOL);
    CUDA(cuCtxSetCurrent(all_contexts[0]));
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph;
    pthread_t thread;
    size_t count;
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    FAILS(dyad_read_range_cuda(ctx, path, 0, 0, memory, 10, stream, &count), DYAD_RC_SYSFAIL, ENOTSUP, "graph");
    CHECK(pthread_create(&thread, NULL, read_beside_capture, memory) == 0 && pthread_join(thread, NULL) == 0);
    CUDA(cuStreamEndCapture(stream, &graph));
    check_holds(memory, 3, 2 * POOL);
}

static const CUmemAllocationProp on_first_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                    .location.type = CU_MEM_LOCATION_TYPE_DEVICE};

/* Reserves a granule for each letter, and maps it: w writable, r read-only, n without access, - not at all. */
static char *map_granules(const char *layout, size_t *granule)
{
    CUdeviceptr base;
    CUDA(cuMemGetAllocationGranularity(granule, &on_first_device, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    CUDA(cuMemAddressReserve(&base, strlen(layout) * *granule, 0, 0, 0));
    for (CUdeviceptr at = base; *layout; layout++, at += *granule) {
        CUmemGenericAllocationHandle handle;
        CUmemAccessDesc access = {on_first_device.location,
                                  *layout == 'r' ? CU_MEM_ACCESS_FLAGS_PROT_READ : CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        if (*layout == '-')
            continue;
        CUDA(cuMemCreate(&handle, *granule, &on_first_device, 0));
        CUDA(cuMemMap(at, *granule, 0, handle, 0));
        if (*layout != 'n')
            CUDA(cuMemSetAccess(at, *granule, &access, 1));
    }
    return (char *)base;
}

static void kinds_of_memory(void)
{
    CUdeviceptr pooled, managed;
    void *pinned;
    size_t granule, count;
    CUDA(cuCtxPushCurrent(all_contexts[0]));
    CUDA(cuMemAllocAsync(&pooled, POOL + 2 * MARGIN, NULL));
    CUDA(cuMemAllocManaged(&managed, POOL, CU_MEM_ATTACH_GLOBAL));
    CUDA(cuMemAllocHost(&pinned, POOL));
    char *mapped = map_granules("www", &granule);
    CUDA(cuCtxPopCurrent(NULL));

    for (int current = 0; current < 2; current++) {
        CUDA(cuCtxSetCurrent(current ? all_contexts[0] : NULL));
        check_range((char *)pooled, 1, 2, POOL);
        check_range(mapped, 1, 2, 2 * granule + 1);
        char *both_sides[] = {(char *)managed, pinned, malloc(POOL)};
        for (int i = 0; i < 3; i++) {
            CHECK(read_range(0, 4, both_sides[i], POOL, &count) == DYAD_RC_OK && count == POOL);
            check_holds(both_sides[i], 4, POOL);
            CHECK(dyad_read_range_cuda(ctx, path, 0, 6, both_sides[i], POOL, NULL, &count) == DYAD_RC_OK && count == POOL);
            check_holds(both_sides[i], 6, POOL);
        }
    }
}

static void bad_buffers(void)
{
    char *memory = allocate(1000 + MARGIN);
    CUDA(cuCtxSetCurrent(all_contexts[0]));
    CUdeviceptr freed, pooled;
    size_t granule, count;
    FAILS(read_range(0, 0, memory + MARGIN, 1001, &count), DYAD_RC_BADBUF, EINVAL, "too short");
    FAILS(read_range(0, 0, memory, SIZE_MAX, &count), DYAD_RC_BADBUF, EINVAL, "too short");
    CUDA(cuMemAllocAsync(&pooled, 1024, NULL));
    FAILS(read_range(0, 0, (char *)pooled, 1025, &count), DYAD_RC_BADBUF, EINVAL, "too short");
    char *partly_read_only = map_granules("wrw", &granule), *holed = map_granules("w-w", &granule);
    FAILS(read_range(0, 0, partly_read_only, 3 * granule, &count), DYAD_RC_BADBUF, EFAULT, "read-only");
    FAILS(read_range(0, 0, holed + 1, granule, &count), DYAD_RC_BADBUF, EINVAL, "too short");
    FAILS(read_range(0, 0, holed + granule, 1, &count), DYAD_RC_BADBUF, EFAULT, "neither");
    CHECK(read_range(0, 0, holed + 1, granule - 1, &count) == DYAD_RC_OK);
    char *partly_closed = map_granules("wnw", &granule);
    FAILS(read_range(0, 0, partly_closed, 3 * granule, &count), DYAD_RC_BADBUF, EINVAL, "too short");
    FAILS(read_range(0, 0, (char *)original, 10, &count), DYAD_RC_BADBUF, EFAULT, "neither");
    FAILS(dyad_read_range_cuda(ctx, path, 0, 0, (void *)4096, 10, NULL, &count), DYAD_RC_BADBUF, EFAULT, "neither");
    CUDA(cuMemAlloc(&freed, 64 << 20));
    CUDA(cuMemFree(freed));
    FAILS(read_range(0, 0, (char *)freed, 10, &count), DYAD_RC_BADBUF, EFAULT, "neither");
    check_range(memory, 0, 0, 1000);
}

static void *read_as_the_device_fails(void *memory)
{
    size_t count;
    FAILS(read_range(0, 0, memory, 2 * POOL, &count), DYAD_RC_SYSFAIL, EIO, "cannot copy to the device");
    FAILS(read_range(0, 0, memory, 2 * POOL, &count), DYAD_RC_SYSFAIL, EIO, "CUDA error");
    CHECK(read_range(0, 0, malloc(2 * POOL), 2 * POOL, &count) == DYAD_RC_OK);
    return NULL;
}

/* A kernel breaks the context while a read waits for its file. The test says when, by ending the input. */
static void device_fails(void)
{
    char *memory = allocate(2 * POOL);
    CUmodule module;
    CUfunction kernel;
    pthread_t thread;
    CUDA(cuCtxSetCurrent(all_contexts[0]));
    CUDA(cuModuleLoadData(&module, ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry fail() { trap; }\n"));
    CUDA(cuModuleGetFunction(&kernel, module, "fail"));
    CHECK(pthread_create(&thread, NULL, read_as_the_device_fails, memory) == 0);
    while (getchar() != EOF)
        continue;
    CUDA(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    CHECK(cuCtxSynchronize() != CUDA_SUCCESS);
    puts("broken");
    fflush(stdout);
    pthread_join(thread, NULL);
}

static void in_child_reading_fails(char *memory)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        char host[10];
        size_t count;
        FAILS(dyad_read_range(ctx, path, 0, 0, memory, 10, &count), DYAD_RC_SYSFAIL, ENOTSUP, "forked child");
        FAILS(dyad_read_range_cuda(ctx, path, 0, 0, memory, 10, NULL, &count), DYAD_RC_SYSFAIL, ENOTSUP, "forked child");
        CHECK(dyad_read_range(ctx, path, 0, 0, host, 10, &count) == DYAD_RC_OK && memcmp(host, original, 10) == 0);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void forked_child(void)
{
    char *memory = allocate(10 + MARGIN);
    for (int i = 0; i < 2; i++) { /* before and after the parent's first read */
        in_child_reading_fails(memory);
        check_range(memory, 0, 0, 10);
    }
}

/* A parent that has only asked leaves its children free to start CUDA. */
static void fork_before_cuda_starts(void)
{
    int status;
    size_t count;
    FAILS(dyad_read_range_cuda(ctx, path, 0, 0, &status, 1, NULL, &count), DYAD_RC_SYSFAIL, ENOTSUP, "not initialised");
    pid_t child = fork();
    if (child == 0)
        return;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    exit(0);
}

int main(int argc, char **argv)
{
    start(argc, argv);
    if (strcmp(argv[1], "early_fork") == 0) {
        fork_before_cuda_starts();
        argv[1] = "versions";
    }
    CUDA(cuInit(0));
    CUDA(cuDeviceGetCount(&context_count));
    for (int device = 0; device < context_count; device++)
        CUDA(cuDevicePrimaryCtxRetain(&all_contexts[device], device));
    CASE(boundaries);
    CASE(concurrent_callers);
    CASE(versions);
    CASE(contexts);
    CASE(reset);
    CASE(streams);
    CASE(other_streams_are_not_waited_for);
    CASE(graph_capture);
    CASE(kinds_of_memory);
    CASE(bad_buffers);
    CASE(forked_child);
    CASE(device_fails);
    return 2;
}
