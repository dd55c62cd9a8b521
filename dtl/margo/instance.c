//go:build margo

#include "instance.h"

#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <time.h>

#include "log.h"
#include "primary.h"

/* A handle comes with registered message buffers, so it pays to keep some. */
enum { SPARE_HANDLES = 16 };

typedef struct operation {
    LIST_ENTRY(operation) link;
    instance *instance;
    uint64_t id;
    hg_handle_t handle; /* of a call or an answer */
    hg_op_id_t transfer;
    hg_bulk_t remote;
    double due; /* when to give up a call or an answer; 0 for a transfer */
    event *ending; /* made beforehand, so that the end can always be told */
} operation;

struct instance {
    margo_instance_id margo;
    const char *address, *json; /* while it opens */
    char *reason;
    hg_id_t rpc;
    uint32_t max_message;
    double timeout_ms;

    pthread_mutex_t lock;
    int wakeup; /* -1 once stopped */
    event *first, *last;
    LIST_HEAD(, operation) operations;
    int underway, spares;
    hg_handle_t spare[SPARE_HANDLES];
};

/* What an RPC carries each way. Decoding puts it in a new event. */
typedef struct {
    const void *bytes;
    uint32_t length; /* before decoding, the most to accept */
    event *decoded;
} payload;

static hg_return_t hg_proc_payload(hg_proc_t proc, void *arg) {
    payload *p = arg;
    if (hg_proc_get_op(proc) == HG_FREE) return HG_SUCCESS;
    uint32_t limit = p->length;
    hg_return_t status = hg_proc_uint32_t(proc, &p->length);
    if (status != HG_SUCCESS) return status;
    if (hg_proc_get_op(proc) == HG_ENCODE) return hg_proc_bytes(proc, (void *)p->bytes, p->length);
    if (p->length > limit || p->length > hg_proc_get_size_left(proc)) return HG_MSGSIZE;
    if (!(p->decoded = malloc(sizeof(event) + p->length))) return HG_NOMEM;
    *p->decoded = (event){.length = p->length};
    return hg_proc_bytes(proc, p->decoded + 1, p->length);
}

/* Takes the event, unless the instance has stopped. */
static int enqueue(instance *self, event *e) {
    pthread_mutex_lock(&self->lock);
    int taken = self->wakeup >= 0;
    if (taken) {
        if (!self->first) eventfd_write(self->wakeup, 1);
        *(self->first ? &self->last->next : &self->first) = e;
        self->last = e;
    }
    pthread_mutex_unlock(&self->lock);
    return taken;
}

event *instance_take_events(instance *self) {
    pthread_mutex_lock(&self->lock);
    event *events = self->first;
    self->first = self->last = NULL;
    pthread_mutex_unlock(&self->lock);
    return events;
}

static void on_call(hg_handle_t handle) {
    instance *self = margo_registered_data(margo_hg_handle_get_instance(handle), margo_get_info(handle)->id);
    payload in = {.length = self ? self->max_message : 0};
    if (self && margo_get_input(handle, &in) == HG_SUCCESS) {
        margo_free_input(handle, &in);
        HG_Release_input_buf(handle); /* a slow Handler must not hold a shared receive buffer */
        in.decoded->call = handle;
        if (enqueue(self, in.decoded)) return;
    }
    free(in.decoded);
    margo_destroy(handle);
}
DEFINE_MARGO_RPC_HANDLER(on_call)

/* Margo's own deadlines follow the wall clock, so none of them is used. */
static double monotonic_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* An operation with id 0 is an answer, and ends without an event. */
static operation *begin(instance *self, uint64_t id, hg_handle_t handle) {
    operation *op = malloc(sizeof *op);
    event *ending = id ? calloc(1, sizeof *ending) : NULL;
    if (!op || (id && !ending)) {
        free(op);
        free(ending);
        return NULL;
    }
    *op = (operation){.instance = self, .id = id, .handle = handle, .ending = ending};
    if (handle) op->due = monotonic_seconds() + self->timeout_ms / 1000;
    pthread_mutex_lock(&self->lock);
    LIST_INSERT_HEAD(&self->operations, op, link);
    __atomic_fetch_add(&self->underway, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&self->lock);
    return op;
}

static void end(operation *op, hg_return_t status) {
    instance *self = op->instance;
    pthread_mutex_lock(&self->lock);
    LIST_REMOVE(op, link);
    if (op->id && op->handle && status == HG_SUCCESS && self->spares < SPARE_HANDLES) {
        self->spare[self->spares++] = op->handle;
        op->handle = HG_HANDLE_NULL;
    }
    pthread_mutex_unlock(&self->lock);
    if (op->ending) {
        op->ending->id = op->id;
        op->ending->status = status;
        if (!enqueue(self, op->ending)) free(op->ending);
    }
    margo_destroy(op->handle);
    if (op->remote) margo_bulk_free(op->remote);
    free(op);
    __atomic_fetch_sub(&self->underway, 1, __ATOMIC_SEQ_CST);
}

/* Ends an operation that never started, without an event. */
static hg_return_t unless_failed(operation *op, hg_return_t status) {
    if (status != HG_SUCCESS) {
        free(op->ending);
        op->ending = NULL;
        end(op, status);
    }
    return status;
}

static void on_answer(void *arg, hg_return_t status) {
    operation *op = arg;
    payload out = {.length = op->instance->max_message};
    if (status == HG_SUCCESS && (status = margo_get_output(op->handle, &out)) == HG_SUCCESS)
        margo_free_output(op->handle, &out);
    if (out.decoded) {
        free(op->ending);
        op->ending = out.decoded;
    }
    end(op, status);
}

hg_return_t instance_call(instance *self, uint64_t id, hg_addr_t peer, const void *message, uint32_t length) {
    pthread_mutex_lock(&self->lock);
    hg_handle_t handle = self->spares ? self->spare[--self->spares] : HG_HANDLE_NULL;
    pthread_mutex_unlock(&self->lock);
    hg_return_t status = handle ? HG_Reset(handle, peer, self->rpc) : margo_create(self->margo, peer, self->rpc, &handle);
    operation *op = status == HG_SUCCESS ? begin(self, id, handle) : NULL;
    if (!op) {
        margo_destroy(handle);
        return status == HG_SUCCESS ? HG_NOMEM : status;
    }
    payload in = {.bytes = message, .length = length};
    return unless_failed(op, margo_cforward(handle, &in, on_answer, op));
}

static void on_answered(void *op, hg_return_t status) { end(op, status); }

hg_return_t instance_answer(instance *self, hg_handle_t call, const void *message, uint32_t length) {
    operation *op = begin(self, 0, call);
    if (!op) {
        margo_destroy(call);
        return HG_NOMEM;
    }
    payload out = {.bytes = message, .length = length};
    return unless_failed(op, margo_crespond(call, &out, on_answered, op));
}

void instance_cancel_overdue(instance *self) {
    operation *op;
    double now = monotonic_seconds();
    pthread_mutex_lock(&self->lock);
    LIST_FOREACH(op, &self->operations, link) {
        if (op->due && op->due < now) HG_Cancel(op->handle);
    }
    pthread_mutex_unlock(&self->lock);
}

static hg_return_t on_transferred(const struct hg_cb_info *info) {
    end(info->arg, info->ret);
    return HG_SUCCESS;
}

/* Margo's wrapper for transfers offers no way to cancel one, which Close needs. */
hg_return_t instance_transfer(instance *self, uint64_t id, hg_bulk_op_t way, hg_addr_t peer, const void *key,
                              size_t key_length, hg_bulk_t local, size_t length) {
    operation *op = begin(self, id, HG_HANDLE_NULL);
    if (!op) return HG_NOMEM;
    hg_op_id_t transfer = HG_OP_ID_NULL;
    hg_return_t status = margo_bulk_deserialize(self->margo, &op->remote, key, key_length);
    if (status == HG_SUCCESS)
        status = HG_Bulk_transfer(margo_get_context(self->margo), on_transferred, op, way, peer, op->remote, 0, local, 0,
                                  length, &transfer);
    if (status != HG_SUCCESS) return unless_failed(op, status);
    pthread_mutex_lock(&self->lock);
    LIST_FOREACH(op, &self->operations, link) { /* it may have ended already */
        if (op->id == id) op->transfer = transfer;
    }
    pthread_mutex_unlock(&self->lock);
    return HG_SUCCESS;
}

void instance_cancel(instance *self, uint64_t id) {
    operation *op;
    pthread_mutex_lock(&self->lock);
    LIST_FOREACH(op, &self->operations, link) {
        if (id && op->id != id) continue;
        if (op->handle) HG_Cancel(op->handle);
        if (op->transfer) HG_Bulk_cancel(op->transfer);
    }
    pthread_mutex_unlock(&self->lock);
}

int instance_underway(instance *self) { return __atomic_load_n(&self->underway, __ATOMIC_SEQ_CST); }

margo_instance_id instance_margo(instance *self) { return self->margo; }

static void start_margo(void *arg) {
    instance *self = arg;
    struct margo_init_info info = {.json_config = self->json, .logger = (struct margo_logger *)take_log()};
    keep_reason(self->reason);
    self->margo = margo_init_ext(self->address, MARGO_SERVER_MODE, &info);
    keep_reason(NULL);
    if (!self->margo) return;
    self->rpc = MARGO_REGISTER(self->margo, "dyad", payload, payload, on_call);
    margo_register_data(self->margo, self->rpc, self, NULL);
}

instance *instance_open(const char *address, const char *json, int wakeup, uint32_t max_message, double timeout_ms,
                        char *reason) {
    instance *self = malloc(sizeof *self);
    if (!self) return NULL;
    *self = (instance){.address = address, .json = json, .wakeup = wakeup, .max_message = max_message,
                       .timeout_ms = timeout_ms, .reason = reason, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (on_primary(start_margo, self) == 0 && self->margo) return self;
    free(self);
    return NULL;
}

void instance_stop(instance *self) {
    pthread_mutex_lock(&self->lock);
    self->wakeup = -1;
    pthread_mutex_unlock(&self->lock);
}

static void end_margo(void *margo) { margo_finalize_and_wait(margo); }

void instance_close(instance *self) {
    while (self->spares) margo_destroy(self->spare[--self->spares]);
    on_primary(end_margo, self->margo);
    free(self);
}

static void halt_margo(void *margo) {
    margo_instance_ref_incr(margo); /* Margo cleans up with its last reference */
    margo_finalize(margo);
}

void instance_abandon(instance *self) { on_primary(halt_margo, self->margo); }
