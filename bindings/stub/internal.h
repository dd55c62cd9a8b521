/* What the stub's files share. */
#ifndef DYAD_STUB_INTERNAL_H
#define DYAD_STUB_INTERNAL_H

#include <poll.h>

#include "path.h"
#include "sys.h"

#pragma GCC visibility push(hidden)

/* Results besides 0 and errno values. */
enum { DYAD_BROKEN = -1 /* the connection ended */ };

/* The values of dyad_stub.contact. */
enum { DYAD_CONTACT_NEVER, DYAD_CONTACT_MADE, DYAD_CONTACT_GIVEN_UP };

struct dyad_connection {
    int fd;
    uint64_t inode; /* tells the socket from whatever the program put in its place */
    struct dyad_slot *slot; /* NULL if it is not to be kept */
    bool reusable; /* the last reply was read to its end */
};

/* When a call gives up on a silent service. Without DYAD_TIMEOUT, pointers to
 * one are NULL. */
struct dyad_deadline {
    const struct dyad_stub *stub;
    struct dyad_call *call; /* receives the line that explains a timeout */
    int64_t expiry_ms; /* the timeout, from the last sign of progress or life */
    int64_t check_ms; /* when to ask next whether the service still runs */
};

/* deadline.c */
int64_t dyad_now_ms(void); /* never 0 */
void dyad_deadline_renew(struct dyad_deadline *deadline);
bool dyad_deadline_passed(const struct dyad_deadline *deadline);
/* Gives ETIMEDOUT. The cause completes "this node's service ". */
int dyad_deadline_report(const struct dyad_deadline *deadline, const char *cause);
/* Waits until fd has the events. It gives EINTR as dyad_poll does, and reports ETIMEDOUT. */
int dyad_deadline_await(struct dyad_deadline *deadline, int fd, short events, bool cancellable);

/* poll.c. Gives 0 when one of the first two descriptors is ready or the time has
 * come, and EINTR after a handler without SA_RESTART. It uses the third itself. */
enum { DYAD_POLL_FDS = 3 };
int dyad_poll(struct pollfd fds[DYAD_POLL_FDS], int64_t until_ms, bool cancellable);

/* duration.c. Rounds up. NULL, or a value that the service will reject, gives 0. */
int64_t dyad_duration_ms(const char *typed);

/* pool.c. Take gives a kept connection, or one whose fd is -1. */
void dyad_pool_take(const struct dyad_stub *stub, struct dyad_connection *connection);
void dyad_pool_adopt(struct dyad_connection *connection, int fd);
void dyad_pool_note_waiter(const struct dyad_connection *connection);
void dyad_pool_disconnect(struct dyad_connection *connection);
void dyad_pool_return(struct dyad_connection *connection);
/* Moves a descriptor to a number that the program is unlikely to want. */
int dyad_move_high(int fd);

/* address.c */
struct text dyad_state_directory(const struct dyad_stub *stub, char path[DYAD_PATH_MAX]);
/* Returns a connected socket or a negative errno value. With DYAD_TIMEOUT the
 * socket never blocks, and -EAGAIN means that the service is not accepting. */
int dyad_connect(const struct dyad_stub *stub);

/* autostart.c */
void dyad_autostart_prepare(struct dyad_stub *stub);
/* Finds bin/dyad in the tree that this library is in. */
bool dyad_find_command(const struct dyad_stub *stub, char path[DYAD_PATH_MAX]);
/* Gives 0, ETIMEDOUT, or ECONNREFUSED with what the command said in `complaint`. */
int dyad_autostart(const struct dyad_stub *stub, struct text *complaint);

/* exchange.c. One request and all the frames of its reply. */
int dyad_exchange(struct dyad_connection *connection, struct dyad_call *call,
                  struct dyad_deadline *deadline);

/* report.c. Hands back or prints a line, and returns error. */
int dyad_report(struct dyad_call *call, int error, const char *line);
int dyad_report_cause(struct dyad_call *call, int error, const char *cause, const char *detail);

#pragma GCC visibility pop
#endif
