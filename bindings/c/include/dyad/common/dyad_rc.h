/* Return codes. A call that fails also sets errno and dyad_error_text(). */
#ifndef DYAD_COMMON_DYAD_RC_H
#define DYAD_COMMON_DYAD_RC_H

#include <dyad/dyad_config.hpp>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum dyad_core_return_codes {
    DYAD_RC_OK = 0,
    DYAD_RC_SYSFAIL = -1,           /* out of memory, a signal ended a wait, or CUDA failed */
    DYAD_RC_NOCTX = -1000,          /* no context, one without directories, or a failed init */
    DYAD_RC_BADMETADATA = -1001,    /* dyad_get_metadata found no such file */
    DYAD_RC_BADFIO = -1002,         /* the path or the file is at fault; see errno */
    DYAD_RC_BADMANAGEDPATH = -1003, /* the context lacks the directory that the call needs */
    DYAD_RC_BADDTLMODE = -1004,     /* the mode is unknown or unavailable */
    DYAD_RC_UNTRACKED = -1005,      /* the path is not managed */
    DYAD_RC_BADBUF = -1010,         /* a null pointer, a negative offset or an unusable buffer */
    DYAD_RC_FLUXFAIL = -2000,       /* no service answers */
    DYAD_RC_BADCOMMIT = -2001,      /* the catalog did not take the entry */
    DYAD_RC_NOTFOUND = -2002,       /* the file is absent, or DYAD_TIMEOUT ran out */
    DYAD_RC_BADFETCH = -2003,       /* the bytes could not be had */

    /* Never returned; here for programs that name them. */
    DYAD_RC_BAD_B64DECODE = -1006,
    DYAD_RC_BAD_COMM_MODE = -1007,
    DYAD_RC_BAD_CLI_ARG_DEF = -1008,
    DYAD_RC_BAD_CLI_PARSE = -1009,
    DYAD_RC_BADRPC = -2004,
    DYAD_RC_BADPACK = -2005,
    DYAD_RC_BADUNPACK = -2006,
    DYAD_RC_RPC_FINISHED = -2007,
    DYAD_RC_UCXINIT_FAIL = -3001,
    DYAD_RC_UCXWAIT_FAIL = -3002,
    DYAD_RC_UCXEP_FAIL = -3003,
    DYAD_RC_UCXCOMM_FAIL = -3004,
    DYAD_RC_UCXMMAP_FAIL = -3005,
    DYAD_RC_UCXRKEY_PACK_FAILED = -3006,
    DYAD_RC_UCXRKEY_UNPACK_FAILED = -3007,
    DYAD_RC_MARGOINIT_FAIL = -4001
} dyad_rc_t;

#define DYAD_IS_ERROR(rc) ((rc) < 0)
#define FLUX_IS_ERROR(rc) ((rc) < 0)

/* One line on this thread's last failure, or "". The library owns the text,
 * which lasts until the thread's next call. */
DYAD_DLL_EXPORTED const char *dyad_error_text(void);

#ifdef __cplusplus
}
#endif

#endif
