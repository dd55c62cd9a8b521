/* What the seeded tests share. A number as the argument picks another seed. */
#ifndef DYAD_TESTS_CHECK_H
#define DYAD_TESTS_CHECK_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition, ...) \
    do { \
        if (condition) break; \
        fprintf(stderr, "%s:%d: not %s: ", __FILE__, __LINE__, #condition); \
        fprintf(stderr, __VA_ARGS__); \
        fputc('\n', stderr); \
        exit(1); \
    } while (0)

static inline void seed(int argc, char **argv) { srandom(argc > 1 ? (unsigned)atoi(argv[1]) : 1); }

static inline size_t below(size_t limit) { return (size_t)random() % limit; }

#define PICK(array) (array)[below(sizeof(array) / sizeof *(array))]

#endif
