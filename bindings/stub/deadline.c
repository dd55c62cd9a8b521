/* DYAD_TIMEOUT where the service cannot enforce it: when it is frozen or gone.
 *
 * A working service ends a call that is stuck, but may be silent for longer
 * while a transfer or a checksum makes progress. So once the timeout has passed,
 * the call goes on only while the service answers a HELLO on a second
 * connection. internal/local/deadline.go is the same in Go. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <sys/socket.h>
#include <time.h>

#include "internal.h"

/* Together these stay below the half second by which a call may overrun. */
enum {
    GRACE_MS = 50, /* for the service's own ETIMEDOUT, which says more, to arrive */
    HELLO_MS = 350,
};

int64_t dyad_now_ms(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000 + 1;
}

void dyad_deadline_renew(struct dyad_deadline *deadline) {
    if (!deadline) return;
    deadline->expiry_ms = dyad_now_ms() + deadline->stub->timeout_ms;
    deadline->check_ms = deadline->expiry_ms + GRACE_MS;
}

bool dyad_deadline_passed(const struct dyad_deadline *deadline) {
    return deadline && dyad_now_ms() >= deadline->expiry_ms + GRACE_MS;
}

int dyad_deadline_report(const struct dyad_deadline *deadline, const char *cause) {
    char bytes[96];
    struct text start = text_in(bytes, sizeof bytes);
    int64_t ms = deadline->stub->timeout_ms;
    text_add(&start, "gave up after ");
    text_add_number(&start, (uint64_t)(ms % 1000 ? ms : ms / 1000));
    text_add(&start, ms % 1000 ? "ms" : "s");
    text_add(&start, " (DYAD_TIMEOUT): this node's service ");
    return dyad_report_cause(deadline->call, ETIMEDOUT, bytes, cause);
}

/* Sends a HELLO, and waits for its answer or for the call's own socket. Any
 * answer shows that the service runs. pthread_cancel waits meanwhile, since it
 * would leak the second connection. */
static int check_service(struct dyad_deadline *deadline, struct pollfd fds[DYAD_POLL_FDS]) {
    struct dyad_request_header hello = {.op = DYAD_OP_HELLO, .a = DYAD_PROTOCOL_VERSION};
    int second = dyad_connect(deadline->stub);
    if (second >= 0) SYS(sendto, second, &hello, sizeof hello, MSG_NOSIGNAL);
    fds[1] = (struct pollfd){second, POLLIN, 0};
    int error = dyad_poll(fds, dyad_now_ms() + HELLO_MS, false);

    char answer[256];
    bool answered = second >= 0 && SYS(read, second, answer, sizeof answer) > 0;
    if (second >= 0) SYS(close, second);
    int64_t now = dyad_now_ms(), timeout = deadline->stub->timeout_ms;
    if (answered) {
        /* Asking again early lets a busy service miss a check or two. */
        deadline->expiry_ms = now + timeout;
        deadline->check_ms = now + timeout / 2 + GRACE_MS;
    } else if (!error && !fds[0].revents) {
        deadline->check_ms = now + GRACE_MS;
        if (now >= deadline->expiry_ms) return ETIMEDOUT;
    }
    return error;
}

int dyad_deadline_await(struct dyad_deadline *deadline, int fd, short events, bool cancellable) {
    for (;;) {
        struct pollfd fds[DYAD_POLL_FDS] = {{fd, events, 0}, {.fd = -1}};
        int error = dyad_poll(fds, deadline->check_ms, cancellable);
        if (!error && !fds[0].revents) error = check_service(deadline, fds);
        if (error == ETIMEDOUT)
            return dyad_deadline_report(deadline,
                                        "does not answer; if it is stopped, continue it, or else run "
                                        "`dyad stop --here` and `dyad start`");
        if (error || fds[0].revents) return error;
    }
}
