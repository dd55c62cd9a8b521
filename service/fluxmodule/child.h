/* The service's process, as the broker module sees it.
 *
 * A socket pair, the lifeline, joins the two. The service writes "ready" once it
 * serves, "error: TEXT" if it cannot, and "stop" before an exit that a user asked
 * for. It shuts down when it reads the end of the stream, so it never outlives
 * the broker. */
#ifndef DYAD_FLUXMODULE_CHILD_H
#define DYAD_FLUXMODULE_CHILD_H

#include <stdbool.h>
#include <sys/types.h>

struct child {
    pid_t pid; /* zero while there is none */
    int lifeline;
    bool ready, stopping;
    char error[1024];

    char line[1024];
    size_t length;
};

/* Runs "dyad serve ARGV..." against the broker at uri. On failure it returns
 * false, with errno and child->error set. */
bool child_start(struct child *child, const char *uri, int argc, char **argv);

/* Takes in what the service says within timeout_ms. Returns false once it has gone. */
bool child_listen(struct child *child, int timeout_ms);

/* Asks the service to exit and waits until it has. Returns false if it had to be killed. */
bool child_end(struct child *child);

#endif
