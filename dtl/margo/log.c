//go:build margo

#include "log.h"

#include <margo.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "../internal/rma/logbudget.h"

static __thread char *reason;

static void write_line(FILE *stream, const char *line) {
    if (reason && !reason[0]) {
        /* Mercury's lines begin with a time and a place in its source. */
        const char *text = strstr(line, "() ");
        text = text ? text + strlen("() ") : line;
        snprintf(reason, REASON_MAX, "%.*s", (int)strcspn(text, "\n"), text);
    }
    /* Whoever sets a level wants every line. */
    if (getenv("HG_LOG_LEVEL") || (!reason && may_log("Margo"))) fputs(line, stream);
}

static int on_mercury_log(FILE *stream, const char *format, ...) {
    char line[1024];
    va_list args;
    va_start(args, format);
    int length = vsnprintf(line, sizeof line, format, args);
    va_end(args);
    write_line(stream, line);
    return length;
}

static void on_margo_log(void *unused, const char *message) {
    (void)unused;
    on_mercury_log(stderr, "%s\n", message);
}

const struct margo_logger *take_log(void) {
    static const struct margo_logger logger = {NULL,         on_margo_log, on_margo_log, on_margo_log,
                                               on_margo_log, on_margo_log, on_margo_log};
    margo_set_global_logger(&logger);
    HG_Set_log_func(on_mercury_log);
    /* Margo turns these on only after Mercury has opened, or failed to. */
    if (!getenv("HG_LOG_LEVEL")) HG_Set_log_level("error");
    if (!getenv("HG_LOG_SUBSYS")) HG_Set_log_subsys("hg,na");
    return &logger;
}

void keep_reason(char *into) { reason = into; }
