/* Defaults for programs that were built with a sanitizer. ASAN_OPTIONS and TSAN_OPTIONS
 * add to them, and a program's own function of the same name replaces one. */
#include "preload.h"

/* ASan stops a program unless its runtime is the first library, lest another take
 * malloc from it. This one does not. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

/* TSan sees this library's calls of memcpy, but not the atomics and mappings that order them. */
EXPORT const char *__tsan_default_suppressions(void) { return "race:libdyad_wrapper.so\n"; }
