/* What the C++ headers and pydyad need to know about a context. Programs do
 * not call these. Each result is at most PATH_MAX bytes, and none reports errors. */
#ifndef DYAD_CORE_DYAD_INTERNAL_H
#define DYAD_CORE_DYAD_INTERNAL_H

#include <stdbool.h>

#include <dyad/common/dyad_structures.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Whether the context has a producer, or else a consumer, directory, and its path. */
DYAD_DLL_EXPORTED bool dyad_internal_directory(const dyad_ctx_t *ctx, bool producer, char *path);

/* Whether fname lies in that directory, and its name. */
DYAD_DLL_EXPORTED bool dyad_internal_name(const dyad_ctx_t *ctx, bool producer, const char *fname,
                                          char *name);

/* Whether one of the context's DYAD_* switches is on. */
DYAD_DLL_EXPORTED bool dyad_internal_switch(const dyad_ctx_t *ctx, const char *key);

#ifdef __cplusplus
}
#endif

#endif
