/* The files' names: f0, f1, ..., or with a last argument of --unnumbered,
 * sixteen letters from which a cache cannot guess the next name. */
#ifndef DYAD_BENCH_NAMES_H
#define DYAD_BENCH_NAMES_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { NAME_LETTERS = 16 };
/* Their product is 1 modulo 2^64, so a listed name leads back to its file. */
static const uint64_t SCRAMBLE = 0x9e3779b97f4a7c15u, UNSCRAMBLE = 0xf1de83e19937733du;

static bool unnumbered;

/* Returns the number of arguments that are left. */
static inline int choose_names(int argc, char **argv) {
    unnumbered = strcmp(argv[argc - 1], "--unnumbered") == 0;
    return argc - unnumbered;
}

/* The result lasts until the next call. */
static inline const char *file_path(const char *dir, long file) {
    static char path[PATH_MAX];
    if (!unnumbered) {
        snprintf(path, sizeof path, "%s/f%ld", dir, file);
        return path;
    }
    char name[NAME_LETTERS + 1] = "";
    uint64_t bits = (uint64_t)(file + 1) * SCRAMBLE;
    for (int i = NAME_LETTERS - 1; i >= 0; i--, bits >>= 4) name[i] = (char)('a' + bits % 16);
    snprintf(path, sizeof path, "%s/%s", dir, name);
    return path;
}

/* Returns the file that has this unnumbered name, or -1 for another kind of name. */
static inline long file_named(const char *name) {
    if (strspn(name, "abcdefghijklmnop") != NAME_LETTERS || name[NAME_LETTERS]) return -1;
    uint64_t bits = 0;
    for (int i = 0; i < NAME_LETTERS; i++) bits = bits << 4 | (uint64_t)(name[i] - 'a');
    return (long)(bits * UNSCRAMBLE - 1);
}

#endif
