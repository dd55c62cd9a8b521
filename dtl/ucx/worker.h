/* The part of the UCX transport that UCX calls back. Callbacks only queue
 * events, which Go takes after each poll. One thread at a time may be here. */
#ifndef DYAD_UCX_WORKER_H
#define DYAD_UCX_WORKER_H

#include <stdlib.h>
#include <ucp/api/ucp.h>

enum { EVENT_MESSAGE, EVENT_DONE, EVENT_FAILED };

typedef struct worker worker;

/* Whoever takes an event frees it. */
typedef struct event {
    struct event *next;
    worker *worker;
    int kind;
    int steps; /* of an operation, still to complete */
    ucs_status_t status;
    uint64_t id;   /* EVENT_DONE: as given to the operation */
    ucp_ep_h ep;   /* EVENT_FAILED */
    size_t length; /* of the message that follows this struct */
} event;

struct worker {
    ucp_worker_h ucp;
    size_t max_message;
    int fd;
    int underway; /* operations, and endpoints that are closing */
    event *first, *last;
    event *arriving; /* messages in parts; UCX keeps one whose sender dies until the worker goes */
};

typedef struct {
    event *events;
    int moved;  /* something happened */
    int asleep; /* the descriptor will tell of whatever happens next */
} poll_result;

ucs_status_t worker_open(worker *w, ucp_context_h context, size_t max_message, int sleeps);
void worker_close(worker *w);
/* Leaves its events for the next poll, and returns how many rounds had work. */
int worker_progress(worker *w);
poll_result worker_poll(worker *w);
ucs_status_t worker_connect(worker *w, const void *address, ucp_ep_h *ep);
void worker_disconnect(worker *w, ucp_ep_h ep);

/* After UCS_INPROGRESS, an EVENT_DONE with this id follows. A send copies its
 * bytes. A put is done when the bytes are in the peer's memory. */
ucs_status_t worker_send(worker *w, ucp_ep_h ep, uint64_t id, const void *head, size_t head_length,
                         const unsigned char *body, size_t body_length);
ucs_status_t worker_flush(worker *w, ucp_ep_h ep, uint64_t id);
ucs_status_t worker_transfer(worker *w, ucp_ep_h ep, uint64_t id, int put, void *local, size_t length,
                             uint64_t remote, ucp_rkey_h rkey);

#endif
