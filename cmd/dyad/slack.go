package main

// While Go code runs, the runtime's monitor thread wakes about every 70 µs. Where the
// job keeps all cores busy, each time takes one from it or from the service. Timer slack
// makes that rare. Only a thread itself may set its slack, but it starts with that of
// its creator, and the monitor is the first thread that the runtime creates.

/*
#cgo LDFLAGS: -Wl,--wrap=pthread_create

#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>

enum { MONITOR_SLACK_NS = 2000000 };

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument) {
    static atomic_long usual;
    long own = prctl(PR_GET_TIMERSLACK), first = 0;
    if (own <= 0) return __real_pthread_create(thread, attributes, run, argument);
    // The monitor creates threads too, and these must not inherit from it.
    prctl(PR_SET_TIMERSLACK, atomic_compare_exchange_strong(&usual, &first, own) ? MONITOR_SLACK_NS : first);
    int failure = __real_pthread_create(thread, attributes, run, argument);
    prctl(PR_SET_TIMERSLACK, own);
    return failure;
}
*/
import "C"
