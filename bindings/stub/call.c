/* Carries a call through to its end, whatever happens to the service. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <sys/timerfd.h>
#include <time.h>

#include "conflict.h"
#include "internal.h"

enum { PATIENCE_MS = 30000, LONGEST_PAUSE_MS = 100 };

/* What one call has been through while it had no connection. */
struct outage {
    int64_t since_ms; /* 0 until a service is known to have gone */
    int pause_ms;
    bool autostarted;
    struct dyad_deadline *deadline;
};

/* HOLD to REMOVE report a change that the program has already made, so a signal
 * must not keep them from the service. MAKE_DIR to SET_ATTRIBUTES may have made theirs. */
static bool may_be_interrupted(enum dyad_op op) {
    return (op < DYAD_OP_HOLD || op > DYAD_OP_REMOVE) && (op < DYAD_OP_MAKE_DIR || op > DYAD_OP_SET_ATTRIBUTES);
}

/* These publish a change, and may find that another node's has come first. */
static bool may_conflict(enum dyad_op op) {
    return op == DYAD_OP_RELEASE || op == DYAD_OP_EXIT || op == DYAD_OP_CHANGED;
}

/* Returns false if a signal ended the pause. It reads a timer, because the kernel
 * restarts a read after a handler with SA_RESTART, but never a sleep. */
static bool pause_uninterrupted(int ms) {
    struct itimerspec time = {.it_value.tv_nsec = ms * 1000000L};
    int timer = (int)SYS(timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (timer < 0) {
        SYS(nanosleep, &time.it_value, NULL);
        return true;
    }
    uint64_t ticks;
    SYS(timerfd_settime, timer, 0, &time, NULL);
    long result = SYS(read, timer, &ticks, sizeof ticks);
    SYS(close, timer);
    return result != -EINTR;
}

static int await_return(struct dyad_stub *stub, struct dyad_call *call, struct outage *outage) {
    if (!outage->since_ms) {
        outage->since_ms = dyad_now_ms();
        outage->pause_ms = 1;
    }
    if (dyad_deadline_passed(outage->deadline))
        return dyad_deadline_report(outage->deadline,
                                    "went away and has not come back; run `dyad start`");
    if (dyad_now_ms() - outage->since_ms >= PATIENCE_MS ||
        __atomic_load_n(&stub->contact, __ATOMIC_RELAXED) == DYAD_CONTACT_GIVEN_UP) {
        __atomic_store_n(&stub->contact, DYAD_CONTACT_GIVEN_UP, __ATOMIC_RELAXED);
        return dyad_report_cause(call, ECONNREFUSED,
                                 "this node's service went away and has not come back in 30 s",
                                 "; run `dyad start`");
    }
    if (!pause_uninterrupted(outage->pause_ms) && may_be_interrupted(call->op)) return EINTR;
    if (outage->pause_ms < LONGEST_PAUSE_MS) outage->pause_ms *= 2;
    return 0;
}

/* The service's queue of new connections is full. Without DYAD_TIMEOUT, connect blocks. */
static int await_acceptance(struct dyad_call *call, struct outage *outage) {
    enum { PAUSE_MS = 20 };
    if (dyad_deadline_passed(outage->deadline))
        return dyad_deadline_report(outage->deadline, "accepts no connection; run `dyad doctor`");
    return !pause_uninterrupted(PAUSE_MS) && may_be_interrupted(call->op) ? EINTR : 0;
}

__attribute__((noinline)) static int start_service(const struct dyad_stub *stub,
                                                   struct dyad_call *call, struct outage *outage) {
    if (!stub->flux_uri[0] || outage->autostarted)
        return dyad_report_cause(call, ECONNREFUSED, "no service is running on this node",
                                 "; run `dyad start`");
    outage->autostarted = true;
    char said[512];
    struct text complaint = text_in(said, sizeof said);
    int error = dyad_autostart(stub, &complaint);
    if (error == ETIMEDOUT)
        return dyad_deadline_report(outage->deadline,
                                    "has not started yet; run `dyad start` beforehand");
    dyad_deadline_renew(outage->deadline);
    if (!error) return 0;
    return dyad_report_cause(call, ECONNREFUSED,
                             "no service is running, and none can be started: ", said);
}

static int explain_refusal(struct dyad_call *call, int error) {
    switch (error) {
    case EACCES:
        return dyad_report_cause(call, error, "the service's socket belongs to another user",
                                 "; set DYAD_STATE_DIR to a directory of your own");
    case EMFILE:
    case ENFILE:
        return dyad_report_cause(call, error, "no descriptor is free", "; raise `ulimit -n`");
    default:
        return dyad_report_cause(call, error, "cannot connect to this node's service",
                                 "; run `dyad doctor`");
    }
}

static int reconnect(struct dyad_stub *stub, struct dyad_call *call,
                     struct dyad_connection *connection, struct outage *outage) {
    int fd;
    while ((fd = dyad_connect(stub)) < 0) {
        bool expected = outage->since_ms ||
                        __atomic_load_n(&stub->contact, __ATOMIC_RELAXED) == DYAD_CONTACT_MADE;
        int error = fd == -ECONNREFUSED || (fd == -ENOENT && expected)
                        ? await_return(stub, call, outage)
                    : fd == -ENOENT ? start_service(stub, call, outage)
                    : fd == -EAGAIN ? await_acceptance(call, outage)
                                    : explain_refusal(call, -fd);
        if (error) return error;
    }
    dyad_pool_adopt(connection, fd);
    return 0;
}

static int greet(struct dyad_stub *stub, struct dyad_call *call,
                 struct dyad_connection *connection, struct dyad_deadline *deadline) {
    struct dyad_call hello = {
        .op = DYAD_OP_HELLO,
        .a = DYAD_PROTOCOL_VERSION,
        .b = DYAD_NEWEST_PROTOCOL_VERSION,
        .rest = stub->settings,
        .rest_length = stub->settings_length,
        .error = call->error,
        .error_capacity = call->error_capacity,
    };
    if (call->op == DYAD_OP_HELLO) {
        hello.answer = call->answer;
        hello.answer_capacity = call->answer_capacity;
    }
    int error = dyad_exchange(connection, &hello, deadline);
    call->answer_length = hello.answer_length;
    if (error) connection->reusable = false;
    else __atomic_store_n(&stub->contact, DYAD_CONTACT_MADE, __ATOMIC_RELAXED);
    return error;
}

static int attempt_call(struct dyad_stub *stub, struct dyad_call *call,
                        struct dyad_connection *connection, struct outage *outage) {
    if (connection->fd < 0) {
        int error = reconnect(stub, call, connection, outage);
        if (!error) error = greet(stub, call, connection, outage->deadline);
        if (error || call->op == DYAD_OP_HELLO) return error;
    }
    if (!outage->since_ms) return dyad_exchange(connection, call, outage->deadline);

    /* If the service stays up for a second, the outage is over, and the next gets
     * its own 30 s. A request that crashes it at once must not repeat for ever. */
    int64_t start_ms = dyad_now_ms();
    int error = dyad_exchange(connection, call, outage->deadline);
    if (dyad_now_ms() - start_ms > 10 * LONGEST_PAUSE_MS) outage->since_ms = 0;
    return error;
}

int dyad_stub_call(struct dyad_stub *stub, struct dyad_call *call) {
    if (call->error && call->error_capacity) call->error[0] = 0;
    call->outcome = 0;
    call->placeholder = -1;

    struct dyad_connection connection;
    struct dyad_deadline deadline = {.stub = stub, .call = call};
    struct outage outage = {.deadline = stub->timeout_ms ? &deadline : NULL};
    dyad_deadline_renew(outage.deadline);
    dyad_pool_take(stub, &connection);
    if (call->op == DYAD_OP_HELLO) dyad_pool_disconnect(&connection);
    int error;
    while ((error = attempt_call(stub, call, &connection, &outage)) == DYAD_BROKEN) {
        dyad_pool_disconnect(&connection);
        if ((error = await_return(stub, call, &outage))) break;
        if (call->on_data && (error = call->on_data(call->context, NULL, 0))) break;
    }
    dyad_pool_return(&connection);
    if (error == ESTALE && may_conflict(call->op)) dyad_conflict_note(stub, call->path);
    return error;
}
