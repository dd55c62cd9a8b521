/* The part of the Margo transport that Margo calls back. Handlers and
 * callbacks run on its progress thread and only queue events for Go. Every
 * function here may be called from any thread. */
#ifndef DYAD_MARGO_INSTANCE_H
#define DYAD_MARGO_INSTANCE_H

#include <margo.h>
#include <stdlib.h>

typedef struct instance instance;

/* A peer's call, or the end of an operation. Whoever takes it frees it. */
typedef struct event {
    struct event *next;
    hg_handle_t call; /* to answer or drop; null at the end of an operation */
    uint64_t id;      /* as given to the operation */
    hg_return_t status;
    uint32_t length; /* of the message that follows this struct */
} event;

/* Returns null if Margo cannot start, and then fills reason as keep_reason does.
 * Writes to the eventfd wakeup whenever there come to be events. */
instance *instance_open(const char *address, const char *json, int wakeup, uint32_t max_message, double timeout_ms,
                        char *reason);
margo_instance_id instance_margo(instance *self);
event *instance_take_events(instance *self);

/* After HG_SUCCESS from these two, an event with this id follows. */
hg_return_t instance_call(instance *self, uint64_t id, hg_addr_t peer, const void *message, uint32_t length);
hg_return_t instance_transfer(instance *self, uint64_t id, hg_bulk_op_t way, hg_addr_t peer, const void *key,
                              size_t key_length, hg_bulk_t local, size_t length);

/* Ends a peer's call. */
hg_return_t instance_answer(instance *self, hg_handle_t call, const void *message, uint32_t length);
/* Gives up the calls and answers that have outlasted the timeout. */
void instance_cancel_overdue(instance *self);

/* Asks Mercury to give up one operation, or with id 0 all of them. */
void instance_cancel(instance *self, uint64_t id);
int instance_underway(instance *self);

/* After this, calls from peers are dropped and wakeup is not written. */
void instance_stop(instance *self);
/* No operation may be under way. */
void instance_close(instance *self);
/* Ends the progress thread and frees nothing, for when closing would do harm. */
void instance_abandon(instance *self);

#endif
