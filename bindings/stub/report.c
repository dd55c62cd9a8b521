/* The one line that explains a failure. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdarg.h>
#include <sys/uio.h>

#include "internal.h"

void dyad_stub_print(const char *first, ...) {
    enum { MAX_PARTS = 16 };
    struct iovec parts[MAX_PARTS] = {{"dyad: ", 6}};
    int count = 1;
    va_list more;
    va_start(more, first);
    for (const char *part = first; part && count < MAX_PARTS - 1; part = va_arg(more, const char *))
        parts[count++] = (struct iovec){(void *)part, strlen(part)};
    va_end(more);
    parts[count++] = (struct iovec){"\n", 1};
    while (SYS(writev, STDERR_FILENO, parts, count) == -EINTR) {}
}

static void report_parts(struct dyad_call *call, const char *subject, const char *cause,
                         const char *detail) {
    const char *colon = subject[0] ? ": " : "";
    if (!call->error) {
        dyad_stub_print(subject, colon, cause, detail, NULL);
    } else if (call->error_capacity) {
        struct text line = text_in(call->error, call->error_capacity);
        text_add(&line, subject);
        text_add(&line, colon);
        text_add(&line, cause);
        text_add(&line, detail);
    }
}

int dyad_report(struct dyad_call *call, int error, const char *line) {
    if (line[0]) report_parts(call, "", line, "");
    return error;
}

int dyad_report_cause(struct dyad_call *call, int error, const char *cause, const char *detail) {
    report_parts(call, call->path ? call->path : "", cause, detail);
    return error;
}
