#include "pipeline.h"

#include <string.h>

void dyad_pipeline_init(struct dyad_pipeline *pipeline, const struct dyad_target *target)
{
    *pipeline = (struct dyad_pipeline){.target = target,
                                       .lock = PTHREAD_MUTEX_INITIALIZER,
                                       .returned = PTHREAD_COND_INITIALIZER,
                                       .idle_count = DYAD_PIPELINE_BUFFERS};
    for (int buffer = 0; buffer < DYAD_PIPELINE_BUFFERS; buffer++)
        pipeline->idle[buffer] = buffer;
}

static int take_buffer(struct dyad_pipeline *pipeline)
{
    pthread_mutex_lock(&pipeline->lock);
    while (!pipeline->idle_count)
        pthread_cond_wait(&pipeline->returned, &pipeline->lock);
    int buffer = pipeline->idle[pipeline->first_idle];
    pipeline->first_idle = (pipeline->first_idle + 1) % DYAD_PIPELINE_BUFFERS;
    pipeline->idle_count--;
    pthread_mutex_unlock(&pipeline->lock);
    return buffer;
}

static void return_buffer(struct dyad_pipeline *pipeline, int buffer)
{
    pthread_mutex_lock(&pipeline->lock);
    pipeline->idle[(pipeline->first_idle + pipeline->idle_count++) % DYAD_PIPELINE_BUFFERS] = buffer;
    pthread_cond_signal(&pipeline->returned);
    pthread_mutex_unlock(&pipeline->lock);
}

int dyad_pipeline_write(struct dyad_pipeline *pipeline, uintptr_t to, size_t length,
                        int (*fill)(void *source, void *buffer, size_t length), void *source,
                        struct dyad_fault *fault)
{
    /* A thread that was cancelled here would keep a buffer, or the lock, for ever. */
    int cancel_state, error = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    for (size_t done = 0, piece; done < length && !error; done += piece) {
        piece = length - done < DYAD_PIPELINE_BUFFER_SIZE ? length - done : DYAD_PIPELINE_BUFFER_SIZE;
        int buffer = take_buffer(pipeline);
        error = pipeline->target->await_buffer(pipeline, buffer, fault);
        if (!error)
            error = fill(source, pipeline->buffers[buffer], piece);
        if (!error)
            error = pipeline->target->start_copy(pipeline, buffer, to + done, piece, fault);
        return_buffer(pipeline, buffer);
    }
    pthread_setcancelstate(cancel_state, NULL);
    return error;
}

static int fill_from_memory(void *source, void *buffer, size_t length)
{
    const char **next = source;
    memcpy(buffer, *next, length);
    *next += length;
    return 0;
}

int dyad_pipeline_copy(struct dyad_pipeline *pipeline, uintptr_t to, const void *from, size_t length,
                       struct dyad_fault *fault)
{
    const char *next = from;
    return dyad_pipeline_write(pipeline, to, length, fill_from_memory, &next, fault);
}

int dyad_pipeline_flush(struct dyad_pipeline *pipeline, struct dyad_fault *fault)
{
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    int error = pipeline->target->await_all(pipeline, fault);
    pthread_setcancelstate(cancel_state, NULL);
    return error;
}
