/* What the stub's files share. */
#ifndef DYAD_STUB_INTERNAL_H
#define DYAD_STUB_INTERNAL_H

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

/* pool.c. Take gives a kept connection, or one whose fd is -1. */
void dyad_pool_take(const struct dyad_stub *stub, struct dyad_connection *connection);
void dyad_pool_adopt(struct dyad_connection *connection, int fd);
void dyad_pool_note_waiter(const struct dyad_connection *connection);
void dyad_pool_disconnect(struct dyad_connection *connection);
void dyad_pool_return(struct dyad_connection *connection);

/* address.c */
struct text dyad_state_directory(const struct dyad_stub *stub, char path[DYAD_PATH_MAX]);
/* Returns a connected socket or a negative errno value. */
int dyad_connect(const struct dyad_stub *stub);

/* autostart.c. On failure, `complaint` has what the command said. */
void dyad_autostart_prepare(struct dyad_stub *stub);
/* Finds bin/dyad in the tree that this library is in. */
bool dyad_find_command(const struct dyad_stub *stub, char path[DYAD_PATH_MAX]);
bool dyad_autostart(const struct dyad_stub *stub, struct text *complaint);

/* exchange.c. One request and all the frames of its reply. */
int dyad_exchange(struct dyad_connection *connection, struct dyad_call *call);

/* report.c. Hands back or prints a line, and returns error. */
int dyad_report(struct dyad_call *call, int error, const char *line);
int dyad_report_cause(struct dyad_call *call, int error, const char *cause, const char *detail);

#pragma GCC visibility pop
#endif
