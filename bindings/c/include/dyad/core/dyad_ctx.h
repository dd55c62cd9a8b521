/* Making and ending contexts. Each thread has a context of its own, on which
 * the functions without a context argument act. */
#ifndef DYAD_CORE_DYAD_CTX_H
#define DYAD_CORE_DYAD_CTX_H

#include <stdbool.h>

#include <dyad/common/dyad_dtl.h>
#include <dyad/common/dyad_rc.h>
#include <dyad/common/dyad_structures.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A context that was never initialised. */
DYAD_DLL_EXPORTED extern const struct dyad_ctx dyad_ctx_default;

/* Makes this thread's context. If the thread has one with a directory already,
 * it does nothing unless reinit is true. A null or empty directory means that
 * the program lacks that role; a null or empty namespace or mode is left to
 * the environment. check, key_depth, key_bins, dtl_comm_mode and flux_handle
 * are ignored. A running service checks the settings at once. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_init(bool debug, bool check, bool shared_storage, bool reinit,
                                      bool async_publish, bool fsync_write, unsigned int key_depth,
                                      unsigned int key_bins, unsigned int service_mux,
                                      const char *kvs_namespace, const char *prod_managed_path,
                                      const char *cons_managed_path, bool relative_to_managed_path,
                                      const char *dtl_mode_str, dyad_dtl_comm_mode_t dtl_comm_mode,
                                      void *flux_handle);

/* dyad_init with every setting taken from the environment. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_init_env(dyad_dtl_comm_mode_t dtl_comm_mode, void *flux_handle);

/* dyad_init_env without a word to the service: a bad setting shows in the
 * first call on a managed path. */
DYAD_DLL_EXPORTED void dyad_ctx_init(dyad_dtl_comm_mode_t dtl_comm_mode, void *flux_handle);

/* This thread's context, or NULL. */
DYAD_DLL_EXPORTED dyad_ctx_t *dyad_ctx_get(void);

/* Each changes one setting of this thread's context, or on failure none. A
 * null path gives up the role. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_set_prod_path(const char *path);
DYAD_DLL_EXPORTED dyad_rc_t dyad_set_cons_path(const char *path);
DYAD_DLL_EXPORTED dyad_rc_t dyad_set_and_init_dtl_mode(const char *dtl_mode_name,
                                                       dyad_dtl_comm_mode_t dtl_comm_mode);

/* Takes both directories from this thread's context. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_clear(void);

/* Both end this thread's context, if it has one. Calls in progress finish. */
DYAD_DLL_EXPORTED dyad_rc_t dyad_finalize(void);
DYAD_DLL_EXPORTED void dyad_ctx_fini(void);

#ifdef __cplusplus
}
#endif

#endif
