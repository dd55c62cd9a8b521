//go:build ucx

#include "worker.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <ucs/debug/debug.h>

enum { MESSAGE_TAG = 1, ANY_TAG = 0 /* as a mask */, ROUNDS_PER_POLL = 16 };

/* UCX takes these signals as it loads, and would then keep Go's runtime, which
 * starts after constructors, from handling them. */
__attribute__((constructor)) static void return_signals(void) {
    static const int taken[] = {SIGILL, SIGSEGV, SIGBUS, SIGFPE, SIGHUP};
    for (size_t i = 0; i < sizeof taken / sizeof *taken; i++) {
        struct sigaction action;
        if (sigaction(taken[i], NULL, &action) == 0 && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN)
            ucs_debug_disable_signal(taken[i]);
    }
}

static event *new_event(worker *w, int kind, uint64_t id, size_t length) {
    event *e = malloc(sizeof *e + length);
    if (e) *e = (event){.worker = w, .kind = kind, .id = id, .length = length};
    return e;
}

static void enqueue(event *e) {
    worker *w = e->worker;
    *(w->first ? &w->last->next : &w->first) = e;
    w->last = e;
}

static void arrived(event *e, ucs_status_t status) {
    event **at = &e->worker->arriving;
    while (*at != e) at = &(*at)->next;
    *at = e->next;
    e->next = NULL;
    if (status == UCS_OK)
        enqueue(e);
    else
        free(e);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *arg) {
    (void)info;
    ucp_request_free(request);
    arrived(arg, status);
}

/* Messages are tagged, not active: an active one makes two endpoints wire up,
 * and UCX 1.13 aborts if the peer fails meanwhile. One that is too long gets no
 * room, and so fails. */
static int take_message(worker *w) {
    ucp_tag_recv_info_t info;
    if (!ucp_tag_probe_nb(w->ucp, MESSAGE_TAG, ANY_TAG, 0, &info)) return 0;
    event *e = new_event(w, EVENT_MESSAGE, 0, info.length > w->max_message ? 0 : info.length);
    if (!e) return 0;
    e->next = w->arriving;
    w->arriving = e;
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv = on_received, .user_data = e};
    ucs_status_ptr_t request = ucp_tag_recv_nbx(w->ucp, e + 1, e->length, MESSAGE_TAG, ANY_TAG, &param);
    if (UCS_PTR_IS_PTR(request)) return 1;
    arrived(e, UCS_PTR_STATUS(request));
    return 0;
}

static int progress(worker *w) {
    int moved = ucp_worker_progress(w->ucp) > 0;
    while (take_message(w)) moved = 1;
    return moved;
}

static void on_failure(void *arg, ucp_ep_h ep, ucs_status_t status) {
    event *e = new_event(arg, EVENT_FAILED, 0, 0);
    if (!e) return; /* deadlines will find it out */
    e->ep = ep;
    e->status = status;
    enqueue(e);
}

static void on_step(void *request, ucs_status_t status, void *arg) {
    event *e = arg;
    ucp_request_free(request);
    if (e->status == UCS_OK) e->status = status;
    if (--e->steps > 0) return;
    e->worker->underway--;
    enqueue(e);
}

static ucp_request_param_t completing(event *e) {
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA, .cb.send = on_step, .user_data = e};
}

static void add_step(event *e, ucs_status_ptr_t request) {
    if (UCS_PTR_IS_PTR(request))
        e->steps++;
    else if (e->status == UCS_OK)
        e->status = UCS_PTR_STATUS(request);
}

static ucs_status_t started(event *e) {
    ucs_status_t status = e->status;
    if (e->steps == 0) {
        free(e);
        return status;
    }
    e->worker->underway++;
    if (e->worker->fd >= 0) ucp_worker_signal(e->worker->ucp);
    return UCS_INPROGRESS;
}

ucs_status_t worker_open(worker *w, ucp_context_h context, size_t max_message, int sleeps) {
    *w = (worker){.max_message = max_message, .fd = -1};
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucs_status_t status = ucp_worker_create(context, &params, &w->ucp);
    return status == UCS_OK && sleeps ? ucp_worker_get_efd(w->ucp, &w->fd) : status;
}

static void free_events(event *e) {
    for (event *next; e; e = next) {
        next = e->next;
        free(e);
    }
}

void worker_close(worker *w) {
    if (w->ucp) ucp_worker_destroy(w->ucp);
    free_events(w->first);
    free_events(w->arriving);
}

int worker_progress(worker *w) {
    int rounds = 0;
    while (rounds < ROUNDS_PER_POLL && progress(w)) rounds++;
    return rounds;
}

poll_result worker_poll(worker *w) {
    poll_result result = {0};
    int rounds = worker_progress(w);
    result.moved = rounds > 0;
    if (w->fd >= 0 && rounds < ROUNDS_PER_POLL && ucp_worker_arm(w->ucp) == UCS_OK) {
        /* Go's poller sees edges only, so the descriptor must be quiet now. */
        struct pollfd ready = {.fd = w->fd, .events = POLLIN};
        result.asleep = poll(&ready, 1, 0) == 0;
    }
    result.events = w->first;
    w->first = w->last = NULL;
    return result;
}

ucs_status_t worker_connect(worker *w, const void *address, ucp_ep_h *ep) {
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = address, .err_mode = UCP_ERR_HANDLING_MODE_PEER, .err_handler = {on_failure, w}};
    ucs_status_t status = ucp_ep_create(w->ucp, &params, ep);
    if (w->fd >= 0) ucp_worker_signal(w->ucp);
    return status;
}

void worker_disconnect(worker *w, ucp_ep_h ep) {
    /* The next endpoint may get this one's address, and must not get its failure. */
    for (event *queued = w->first; queued; queued = queued->next)
        if (queued->ep == ep) queued->ep = NULL;
    event *e = new_event(w, EVENT_DONE, 0, 0);
    if (!e) return; /* it goes with the worker */
    ucp_request_param_t param = completing(e);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    param.flags = UCP_EP_CLOSE_FLAG_FORCE;
    add_step(e, ucp_ep_close_nbx(ep, &param));
    if (started(e) != UCS_INPROGRESS && w->fd >= 0) ucp_worker_signal(w->ucp);
}

ucs_status_t worker_send(worker *w, ucp_ep_h ep, uint64_t id, const void *head, size_t head_length,
                         const unsigned char *body, size_t body_length) {
    event *e = new_event(w, EVENT_DONE, id, head_length + body_length);
    if (!e) return UCS_ERR_NO_MEMORY;
    memcpy(e + 1, head, head_length);
    if (body_length) memcpy((char *)(e + 1) + head_length, body, body_length);
    ucp_request_param_t param = completing(e);
    add_step(e, ucp_tag_send_nbx(ep, e + 1, e->length, MESSAGE_TAG, &param));
    return started(e);
}

ucs_status_t worker_flush(worker *w, ucp_ep_h ep, uint64_t id) {
    event *e = new_event(w, EVENT_DONE, id, 0);
    if (!e) return UCS_ERR_NO_MEMORY;
    ucp_request_param_t param = completing(e);
    add_step(e, ucp_ep_flush_nbx(ep, &param));
    return started(e);
}

ucs_status_t worker_transfer(worker *w, ucp_ep_h ep, uint64_t id, int put, void *local, size_t length,
                             uint64_t remote, ucp_rkey_h rkey) {
    event *e = new_event(w, EVENT_DONE, id, 0);
    if (!e) return UCS_ERR_NO_MEMORY;
    ucp_request_param_t param = completing(e);
    if (put) {
        add_step(e, ucp_put_nbx(ep, local, length, remote, rkey, &param));
        add_step(e, ucp_ep_flush_nbx(ep, &param));
    } else {
        add_step(e, ucp_get_nbx(ep, local, length, remote, rkey, &param));
    }
    return started(e);
}
