/* Keeps a library that fails in a loop from filling the log. */
#ifndef DYAD_RMA_LOGBUDGET_H
#define DYAD_RMA_LOGBUDGET_H

#include <stdbool.h>
#include <stdio.h>
#include <time.h>

/* Allows a burst of lines, and after that one in each minute. */
static inline bool may_log(const char *library) {
    enum { BURST = 50 };
    static unsigned long lines, last_minute;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    unsigned long minute = (unsigned long)now.tv_sec / 60;
    bool new_minute = __atomic_exchange_n(&last_minute, minute, __ATOMIC_RELAXED) != minute;
    unsigned long before = __atomic_fetch_add(&lines, 1, __ATOMIC_RELAXED);
    if (before == BURST) fprintf(stderr, "%s keeps complaining; from now on one line a minute is kept\n", library);
    return before < BURST || new_minute;
}

#endif
