/* A poll with a time limit that treats signals as a blocking read does.
 *
 * The kernel restarts a read after a handler with SA_RESTART, but ends every
 * call that has a time limit after any handler, and does not say which ran. So
 * the signals with SA_RESTART are blocked during the poll and watched through a
 * signalfd, and EINTR can come only from the others. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "internal.h"

enum {
    CANCEL_SIGNAL = 32, /* glibc installs its handler only in pthread_cancel */
    UNWATCHED_MS = 10, /* the longest that a handler is held up for want of a signalfd */
};

/* Sets of signals, as the kernel takes them. */
struct handlers {
    uint64_t restarting, interrupting;
};

static struct handlers unblocked_handlers(void) {
    struct handlers found = {0};
    uint64_t blocked = 0;
    SYS(rt_sigprocmask, SIG_BLOCK, NULL, &blocked, KERNEL_SIGSET);
    for (int number = 1; number <= 64; number++) {
        uint64_t bit = UINT64_C(1) << (number - 1);
        struct {
            uintptr_t handler, flags, rest[2];
        } action = {0};
        if (blocked & bit) continue;
        SYS(rt_sigaction, number, NULL, &action, KERNEL_SIGSET);
        if (number == CANCEL_SIGNAL) found.restarting |= bit;
        else if (action.handler == (uintptr_t)SIG_DFL || action.handler == (uintptr_t)SIG_IGN) continue;
        else if (action.flags & SA_RESTART) found.restarting |= bit;
        else found.interrupting |= bit;
    }
    return found;
}

static long poll_for(struct pollfd fds[DYAD_POLL_FDS], int64_t ms) {
    struct timespec limit = {ms / 1000, ms % 1000 * 1000000};
    return SYS(ppoll, fds, DYAD_POLL_FDS, &limit, NULL, KERNEL_SIGSET);
}

/* The handlers run, and pthread_cancel acts, only after the signalfd is closed. */
static long poll_holding_back(struct pollfd fds[DYAD_POLL_FDS], int64_t ms, uint64_t signals) {
    SYS(rt_sigprocmask, SIG_BLOCK, &signals, NULL, KERNEL_SIGSET);
    int watcher = (int)SYS(signalfd4, -1, &signals, KERNEL_SIGSET, O_CLOEXEC);
    if (watcher >= 0) watcher = dyad_move_high(watcher);
    else if (ms > UNWATCHED_MS) ms = UNWATCHED_MS;
    fds[DYAD_POLL_FDS - 1] = (struct pollfd){watcher, POLLIN, 0};
    long result = poll_for(fds, ms);
    if (watcher >= 0) SYS(close, watcher);
    SYS(rt_sigprocmask, SIG_UNBLOCK, &signals, NULL, KERNEL_SIGSET);
    return result;
}

int dyad_poll(struct pollfd fds[DYAD_POLL_FDS], int64_t until_ms, bool cancellable) {
    for (;;) {
        struct handlers handlers = unblocked_handlers();
        int64_t left = until_ms - dyad_now_ms();
        if (left < 0) left = 0;
        fds[DYAD_POLL_FDS - 1].fd = -1;

        int type = PTHREAD_CANCEL_DEFERRED;
        if (cancellable) pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
        long result = handlers.interrupting ? poll_holding_back(fds, left, handlers.restarting)
                                            : poll_for(fds, left);
        if (cancellable) pthread_setcanceltype(type, NULL);

        if (result < 0 && (result != -EINTR || handlers.interrupting)) return (int)-result;
        if (fds[0].revents || fds[1].revents || !left || (!result && dyad_now_ms() >= until_ms))
            return 0;
    }
}
