/* A pipeline for each CUDA context, with pinned buffers and a stream of its own. */
#include "pinned.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>

struct pool {
    struct dyad_pipeline pipeline; /* first, so that the target's functions can find the pool */
    const struct dyad_driver *driver;
    cu_context context;
    struct pool *next;

    pthread_mutex_t setup; /* guards the making of the buffers and of what follows */
    unsigned long long buffers_id;
    cu_stream stream;
    cu_event copied[DYAD_PIPELINE_BUFFERS];
};

static pthread_mutex_t pools_lock = PTHREAD_MUTEX_INITIALIZER;
static struct pool *pools;

static const char COPY[] = "copy to the device";

static int start_copy(struct dyad_pipeline *pipeline, int buffer, uintptr_t to, size_t length,
                      struct dyad_fault *fault)
{
    struct pool *pool = (struct pool *)pipeline;
    struct dyad_driver_visit visit;
    cu_result result = dyad_driver_enter(pool->context, &visit);
    if (!result) {
        result = pool->driver->cuMemcpyAsync(to, (uintptr_t)pipeline->buffers[buffer], length, pool->stream);
        if (!result)
            result = pool->driver->cuEventRecord(pool->copied[buffer], pool->stream);
        dyad_driver_leave(&visit);
    }
    return dyad_driver_check(result, COPY, fault);
}

/* Waits for an event of the pool's stream, or with NULL for the whole stream. */
static int await(struct pool *pool, cu_event event, struct dyad_fault *fault)
{
    struct dyad_driver_visit visit;
    cu_result result = dyad_driver_enter(pool->context, &visit);
    if (!result) {
        result = event ? pool->driver->cuEventSynchronize(event) : pool->driver->cuStreamSynchronize(pool->stream);
        dyad_driver_leave(&visit);
    }
    return dyad_driver_check(result, COPY, fault);
}

static int await_buffer(struct dyad_pipeline *pipeline, int buffer, struct dyad_fault *fault)
{
    struct pool *pool = (struct pool *)pipeline;
    return await(pool, pool->copied[buffer], fault);
}

static int await_all(struct dyad_pipeline *pipeline, struct dyad_fault *fault)
{
    return await((struct pool *)pipeline, NULL, fault);
}

static const struct dyad_target device_target = {start_copy, await_buffer, await_all};

static struct pool *find_pool(const struct dyad_driver *driver, cu_context context)
{
    pthread_mutex_lock(&pools_lock);
    struct pool *pool = pools;
    while (pool && pool->context != context)
        pool = pool->next;
    if (!pool && (pool = malloc(sizeof *pool))) {
        *pool = (struct pool){.driver = driver, .context = context, .next = pools,
                              .setup = PTHREAD_MUTEX_INITIALIZER};
        dyad_pipeline_init(&pool->pipeline, &device_target);
        pools = pool;
    }
    pthread_mutex_unlock(&pools_lock);
    return pool;
}

/* Sets *id to that of the allocation at the buffers' address, or to 0 if there is none. */
static cu_result identify_buffers(const struct pool *pool, unsigned long long *id)
{
    *id = 0;
    return pool->driver->cuPointerGetAttributes(1, &(unsigned){DYAD_CU_POINTER_ATTRIBUTE_BUFFER_ID},
                                                &(void *){id}, (uintptr_t)pool->pipeline.buffers);
}

static cu_result allocate(struct pool *pool)
{
    const struct dyad_driver *driver = pool->driver;
    cu_result result = driver->cuStreamCreate(&pool->stream, DYAD_CU_STREAM_NON_BLOCKING);
    if (result)
        return result;
    int events = 0;
    while (events < DYAD_PIPELINE_BUFFERS &&
           !(result = driver->cuEventCreate(&pool->copied[events], DYAD_CU_EVENT_DISABLE_TIMING)))
        events++;
    void *memory;
    if (!result)
        result = driver->cuMemAllocHost(&memory, DYAD_PIPELINE_BUFFERS * sizeof *pool->pipeline.buffers);
    if (!result) {
        pool->pipeline.buffers = memory;
        return identify_buffers(pool, &pool->buffers_id);
    }
    while (events)
        driver->cuEventDestroy(pool->copied[--events]);
    driver->cuStreamDestroy(pool->stream);
    return result;
}

/* cudaDeviceReset frees the buffers, the stream and the events, and the next context
 * may have the same handle. But the driver never gives two allocations one ID. */
static cu_result allocate_unless_alive(struct pool *pool)
{
    unsigned long long id = 0;
    cu_result result = pool->pipeline.buffers ? identify_buffers(pool, &id) : 0;
    bool alive = id && id == pool->buffers_id;
    return result || alive ? result : allocate(pool);
}

struct dyad_pipeline *dyad_pinned_pipeline(const struct dyad_driver *driver, cu_context context,
                                           struct dyad_fault *fault)
{
    struct pool *pool = find_pool(driver, context);
    if (!pool) {
        dyad_fault_set(fault, ENOMEM, "out of memory");
        return NULL;
    }
    pthread_mutex_lock(&pool->setup);
    cu_result result = allocate_unless_alive(pool);
    pthread_mutex_unlock(&pool->setup);
    return dyad_driver_check(result, "pin buffers for the device", fault) ? NULL : &pool->pipeline;
}
