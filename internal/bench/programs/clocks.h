/* Compares the clocks of two timed programs over a TCP stream, so that they may be on different hosts. */
#ifndef DYAD_BENCH_CLOCKS_H
#define DYAD_BENCH_CLOCKS_H

#include <math.h>

#include "stream.h"

enum { PAUSE_US = 20000, CLOCK_PROBES = 4 };

/* Both are on the writer's clock. */
struct times {
    double closing, now;
};

static inline void answer_probes(int peer, double closing) {
    for (int i = 0; i < CLOCK_PROBES; i++) {
        if (recv(peer, &(char){0}, 1, 0) != 1) errx(1, "the reader has gone");
        send(peer, &(struct times){closing, clock_seconds()}, sizeof(struct times), 0);
    }
}

/* Returns the time of the writer's last close on this clock. Each answer was made
 * between its probe and its arrival, which bounds how far the writer's clock is
 * ahead. Clocks that may be equal count as equal, so one host adds no error. */
static inline double ask_closing(int peer) {
    double least = -INFINITY, most = INFINITY;
    struct times writer;
    for (int i = 0; i < CLOCK_PROBES; i++) {
        double asked = clock_seconds();
        send(peer, "?", 1, 0);
        if (recv(peer, &writer, sizeof writer, MSG_WAITALL) != sizeof writer) errx(1, "the writer has gone");
        double answered = clock_seconds();
        if (writer.now - answered > least) least = writer.now - answered;
        if (writer.now - asked < most) most = writer.now - asked;
    }
    double ahead = least <= 0 && most >= 0 ? 0 : (least + most) / 2;
    return writer.closing - ahead;
}

#endif
