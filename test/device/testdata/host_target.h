/* A pipeline whose target is host memory. A thread makes the copies, late, so a
 * buffer that is refilled too soon or a missing wait shows as wrong bytes. */
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../../internal/device/pipeline.h"

enum { BUFFERS = DYAD_PIPELINE_BUFFERS, BUFFER = DYAD_PIPELINE_BUFFER_SIZE };

static struct {
    struct dyad_pipeline pipeline;
    char buffers[BUFFERS][BUFFER];

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct copy {
        char *to, *from;
        size_t length;
    } queue[BUFFERS];
    long started, finished;
    long last_copy[BUFFERS]; /* `started` after each buffer's last copy */
    int blocked;             /* the writers that wait for a copy */
    bool paused, broken;
    long refuse_at, break_at; /* the copy that fails as it starts, and the one that fails later */
} host = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .refuse_at = -1, .break_at = -1};

#define LOCKED(statement)                      \
    do {                                       \
        pthread_mutex_lock(&host.lock);        \
        statement;                             \
        pthread_cond_broadcast(&host.changed); \
        pthread_mutex_unlock(&host.lock);      \
    } while (0)
#define WAIT_UNTIL(condition) \
    while (!(condition))      \
    pthread_cond_wait(&host.changed, &host.lock)

static void *make_copies(void *unused)
{
    for (unsigned seed = 1;;) {
        struct copy copy;
        bool lost;
        LOCKED(WAIT_UNTIL(!host.paused && host.finished < host.started);
               copy = host.queue[host.finished % BUFFERS]; lost = host.finished == host.break_at);
        if (rand_r(&seed) % 8 == 0)
            usleep(200);
        if (!lost)
            memcpy(copy.to, copy.from, copy.length);
        LOCKED(host.finished++; host.broken |= lost);
    }
    return unused;
}

static int start_copy(struct dyad_pipeline *pipeline, int buffer, uintptr_t to, size_t length, struct dyad_fault *fault)
{
    struct copy copy = {(char *)to, pipeline->buffers[buffer], length};
    bool refused;
    LOCKED(if (!(refused = host.started == host.refuse_at)) {
        host.queue[host.started % BUFFERS] = copy;
        host.last_copy[buffer] = ++host.started;
    });
    return refused ? dyad_fault_set(fault, EIO, "the copy was refused") : 0;
}

static int await_copies(const long *count, struct dyad_fault *fault)
{
    bool broken;
    LOCKED(long wanted = *count; host.blocked++; pthread_cond_broadcast(&host.changed);
           WAIT_UNTIL(host.finished >= wanted); host.blocked--; broken = host.broken);
    return broken ? dyad_fault_set(fault, EIO, "the copy was lost") : 0;
}

static int await_buffer(struct dyad_pipeline *pipeline, int buffer, struct dyad_fault *fault)
{
    (void)pipeline;
    return await_copies(&host.last_copy[buffer], fault);
}

static int await_all(struct dyad_pipeline *pipeline, struct dyad_fault *fault)
{
    (void)pipeline;
    return await_copies(&host.started, fault);
}

static void start_host_target(void)
{
    static const struct dyad_target target = {start_copy, await_buffer, await_all};
    dyad_pipeline_init(&host.pipeline, &target);
    host.pipeline.buffers = host.buffers;
    pthread_t copier;
    if (pthread_create(&copier, NULL, make_copies, NULL) != 0)
        abort();
}
