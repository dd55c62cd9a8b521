/* Assertions for the C and C++ test programs. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s is false (errno %d, \"%s\")\n", __FILE__, __LINE__,         \
                    #condition, errno, dyad_error_text());                                         \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
