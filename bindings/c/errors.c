#include "library.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

static __thread char last_error[DYAD_ERROR_MAX];

const char *dyad_error_text(void)
{
    return last_error;
}

dyad_rc_t dyad_fail(dyad_rc_t rc, int error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
#ifndef DYAD_CALLER_REPORTS_ERRORS /* Python puts the line in its exception */
    dyad_stub_print(last_error, NULL);
#endif
    errno = error;
    return rc;
}

dyad_rc_t dyad_fail_plainly(dyad_rc_t rc, int error, const char *path)
{
    errno = error;
    snprintf(last_error, sizeof last_error, "%.*s%s%m", DYAD_PATH_MAX, path ? path : "",
             path ? ": " : "");
    errno = error;
    return rc;
}

dyad_rc_t dyad_fail_null(const char *function)
{
    return dyad_fail(DYAD_RC_BADBUF, EINVAL, "%s was given a null pointer", function);
}

dyad_rc_t dyad_fail_memory(void)
{
    return dyad_fail(DYAD_RC_SYSFAIL, ENOMEM, "out of memory");
}

dyad_rc_t dyad_fail_unmanaged(const char *fname)
{
    return dyad_fail(DYAD_RC_UNTRACKED, EINVAL,
                     "%s: not in a managed directory; see DYAD_PATH_PRODUCER and DYAD_PATH_CONSUMER",
                     fname);
}
