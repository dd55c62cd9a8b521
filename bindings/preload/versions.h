/* The functions that glibc has in two versions which behave differently. Each
 * has two replacements, NAME_old and NAME_new, so that a program reaches the
 * version that it was linked against. */
#ifndef DYAD_PRELOAD_VERSIONS_H
#define DYAD_PRELOAD_VERSIONS_H

#include "preload.h"

/* Other 64-bit ports began with 2.17. Where that leaves a function one version,
 * the old replacement gets a version that no program there asks for. */
#ifdef __x86_64__
#define SINCE(version) "GLIBC_" version
#else
#define SINCE(version) "GLIBC_2.17"
#endif

#define OLD_glob SINCE("2.2.5")
#define NEW_glob "GLIBC_2.27"
#define OLD_nftw "GLIBC_2.2.5"
#define NEW_nftw SINCE("2.3.3")
#define OLD_posix_spawn "GLIBC_2.2.5"
#define NEW_posix_spawn SINCE("2.15")
#define OLD_posix_spawnp OLD_posix_spawn
#define NEW_posix_spawnp NEW_posix_spawn
#define OLD_quick_exit SINCE("2.10")
#define NEW_quick_exit "GLIBC_2.24"
#define OLD_realpath "GLIBC_2.2.5"
#define NEW_realpath SINCE("2.3")

#define NEXT_OLD(name) NEXT_IN(name, OLD_##name, NEW_##name)
#define NEXT_NEW(name) NEXT_IN(name, NEW_##name, OLD_##name)

/* Exports symbol_old and symbol_new in the versions of `name`. */
#define EXPORT_VERSIONS_OF(symbol, name) \
    __asm__(".symver " #symbol "_old, " #symbol "@" OLD_##name "\n" \
            ".symver " #symbol "_new, " #symbol "@@" NEW_##name)
#define EXPORT_VERSIONS(name) EXPORT_VERSIONS_OF(name, name)

#define EXPORT_VERSIONS_AND_64(name) \
    EXPORT_VERSIONS(name); \
    ALIAS(name##64_old, name##_old); \
    ALIAS(name##64_new, name##_new); \
    EXPORT_VERSIONS_OF(name##64, name)

#endif
