#ifndef DYAD_COMMON_STRUCTURES_H
#define DYAD_COMMON_STRUCTURES_H

#include <dyad/dyad_config.hpp>

/* A program's directories and settings. Any thread may use a context, and so
 * may a forked child. A pointer to one is safe to pass for the life of the
 * process: once the context has ended, calls give DYAD_RC_NOCTX. */
typedef struct dyad_ctx dyad_ctx_t;

#endif
