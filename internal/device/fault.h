#ifndef DYAD_DEVICE_FAULT_H
#define DYAD_DEVICE_FAULT_H

#include <stdarg.h>
#include <stdio.h>

/* The first failure of a call. It starts as zeros. */
struct dyad_fault {
    int error; /* an errno value */
    char text[252];
};

/* Records a failure unless there is one already, and returns the one that stands. */
__attribute__((format(printf, 3, 4))) static inline int dyad_fault_set(struct dyad_fault *fault, int error,
                                                                       const char *format, ...)
{
    if (!fault->error) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(fault->text, sizeof fault->text, format, arguments);
        va_end(arguments);
        fault->error = error;
    }
    return fault->error;
}

#endif
