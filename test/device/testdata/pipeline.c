/* pipeline CASE: tests the pipeline alone. */
#include "../../../bindings/preload/tests/check.h"
#include "host_target.h"

enum { SIZE = 3 * BUFFERS * BUFFER };

static char sent[SIZE], arrived[SIZE];

struct slice {
    size_t start, length;
};

static void *send_slice(void *argument)
{
    const struct slice *slice = argument;
    struct dyad_fault fault = {0};
    CHECK(!dyad_pipeline_copy(&host.pipeline, (uintptr_t)arrived + slice->start, sent + slice->start, slice->length, &fault),
          "%s", fault.text);
    CHECK(!dyad_pipeline_flush(&host.pipeline, &fault), "%s", fault.text);
    CHECK(!memcmp(arrived + slice->start, sent + slice->start, slice->length), "at %zu", slice->start);
    return NULL;
}

static pthread_t in_thread(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, work, argument), "no thread");
    return thread;
}

/* While no copy ends, every buffer is filled, and then the writer waits. */
static void overlap(void)
{
    struct slice all = {0, SIZE};
    LOCKED(host.paused = true);
    pthread_t writer = in_thread(send_slice, &all);
    LOCKED(WAIT_UNTIL(host.started >= BUFFERS && host.blocked));
    usleep(20000);
    LOCKED(CHECK(host.started == BUFFERS, "%ld copies", host.started); host.paused = false);
    pthread_join(writer, NULL);
}

static void more_writers_than_buffers(void)
{
    enum { WRITERS = 3 * BUFFERS };
    for (int round = 0; round < 5; round++) {
        pthread_t threads[WRITERS];
        struct slice slices[WRITERS];
        memset(arrived, 0, SIZE);
        for (size_t i = 0, start = 0; i < WRITERS; start += slices[i++].length) {
            slices[i] = (struct slice){start, below(3 * BUFFER / 2) % (SIZE - start)};
            threads[i] = in_thread(send_slice, &slices[i]);
        }
        for (int i = 0; i < WRITERS; i++)
            pthread_join(threads[i], NULL);
    }
}

static int fail_to_fill(void *source, void *buffer, size_t length)
{
    (void)source;
    memset(buffer, 'x', length / 2);
    return -7;
}

static void failures_lose_no_buffer(void)
{
    for (int i = 0; i < 2 * BUFFERS; i++) {
        struct dyad_fault fault = {0};
        int error = dyad_pipeline_write(&host.pipeline, (uintptr_t)arrived, BUFFER, fail_to_fill, NULL, &fault);
        CHECK(error == -7 && !fault.error, "%d", error);
        LOCKED(host.refuse_at = host.started + 2);
        error = dyad_pipeline_copy(&host.pipeline, (uintptr_t)arrived, sent, SIZE, &fault);
        CHECK(error == EIO && strstr(fault.text, "refused"), "%d", error);
        LOCKED(CHECK(host.started == 2 * (i + 1), "%ld copies", host.started); host.refuse_at = -1);
    }
    send_slice(&(struct slice){0, SIZE});
}

static void *send_until_cancelled(void *argument)
{
    for (;; pthread_testcancel())
        send_slice(argument);
    return NULL;
}

static void cancelled_writer(void)
{
    static struct slice all = {0, SIZE};
    LOCKED(host.paused = true);
    pthread_t writer = in_thread(send_until_cancelled, &all);
    LOCKED(WAIT_UNTIL(host.started == BUFFERS && host.blocked));
    pthread_cancel(writer);
    LOCKED(host.paused = false);
    pthread_join(writer, NULL);
    CHECK(host.pipeline.idle_count == BUFFERS, "%d are idle", host.pipeline.idle_count);
}

int main(int argc, char **argv)
{
    seed(1, argv);
    for (size_t at = 0; at < SIZE; at++)
        sent[at] = (char)(at * 2654435761u >> 19);
    start_host_target();
#define CASE(name)                                 \
    if (argc == 2 && strcmp(argv[1], #name) == 0) \
    return name(), 0
    CASE(overlap);
    CASE(more_writers_than_buffers);
    CASE(failures_lose_no_buffer);
    CASE(cancelled_writer);
    return 2;
}
