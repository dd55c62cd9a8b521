#ifndef DYAD_PRELOAD_IMAGE_H
#define DYAD_PRELOAD_IMAGE_H

#include <stdbool.h>

/* Whether the program, or its interpreter, is static, set-ID, written in Go or
 * built for another C library. */
bool exits_unseen(const char *path);

#endif
