#ifndef DYAD_WITNESS_H
#define DYAD_WITNESS_H

#include <stdbool.h>

/* Whether the service can learn by itself how a process ended. */
bool kernel_keeps_exit_status(void);

#endif
