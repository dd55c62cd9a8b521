/* Argobots belongs to the thread that starts it, and Margo instances must
 * start and end there. That thread is ours, one for the process, and runs
 * nothing else, so Go never runs on a stack of Argobots. */
#ifndef DYAD_MARGO_PRIMARY_H
#define DYAD_MARGO_PRIMARY_H

/* Runs job on that thread and waits for it. Returns -1 if there is no thread. */
int on_primary(void (*job)(void *), void *arg);

#endif
