#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "opens.h"

#include <stdatomic.h>
#include <time.h>

static _Atomic uint64_t under_way[DYAD_MAX_OPENS], last_stamp;

/* The clock keeps stamps in order across an exec, and between two copies of this code. */
static uint64_t next_stamp(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t time = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec, last = last_stamp, next;
    do next = time > last ? time : last + 1;
    while (!atomic_compare_exchange_weak(&last_stamp, &last, next));
    return next;
}

uint64_t dyad_open_begins(void) {
    uint64_t stamp = next_stamp();
    for (int i = 0; i < DYAD_MAX_OPENS; i++) {
        uint64_t vacant = 0;
        if (!atomic_compare_exchange_strong(&under_way[i], &vacant, stamp)) continue;
        /* A RELEASE with a later stamp may have looked here too soon. */
        while (last_stamp != stamp) under_way[i] = stamp = next_stamp();
        break;
    }
    return stamp;
}

void dyad_open_ends(uint64_t stamp) {
    for (int i = 0; stamp && i < DYAD_MAX_OPENS; i++) {
        if (under_way[i] == stamp) {
            under_way[i] = 0;
            return;
        }
    }
}

void dyad_note_opens(struct dyad_call *release, struct dyad_opens *opens) {
    size_t count = 0;
    release->version = next_stamp();
    for (int i = 0; i < DYAD_MAX_OPENS; i++) count += (opens->stamps[count] = under_way[i]) != 0;
    release->rest = opens->stamps;
    release->rest_length = count * sizeof *opens->stamps;
}
