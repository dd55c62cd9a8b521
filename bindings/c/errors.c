#include "library.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>

/* The text is on the heap because Go forces all of libdyad.so's thread-local
 * variables into the little static space that dlopen has to give. */
static pthread_key_t error_key;
static bool has_error_key;

__attribute__((constructor(101))) static void make_error_key(void)
{
    has_error_key = pthread_key_create(&error_key, free) == 0;
}

const char *dyad_error_text(void)
{
    const char *text = has_error_key ? pthread_getspecific(error_key) : NULL;
    return text ? text : "";
}

static void remember(const char *line, int error)
{
    if (has_error_key) {
        free(pthread_getspecific(error_key));
        pthread_setspecific(error_key, strdup(line));
    }
    errno = error;
}

dyad_rc_t dyad_fail(dyad_rc_t rc, int error, const char *format, ...)
{
    char line[DYAD_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
#ifndef DYAD_CALLER_REPORTS_ERRORS /* Python puts the line in its exception */
    dyad_stub_print(line, NULL);
#endif
    remember(line, error);
    return rc;
}

dyad_rc_t dyad_fail_plainly(dyad_rc_t rc, int error, const char *path)
{
    char line[DYAD_ERROR_MAX];
    errno = error;
    snprintf(line, sizeof line, "%.*s%s%m", DYAD_PATH_MAX, path ? path : "", path ? ": " : "");
    remember(line, error);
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
