/* The service counts processes, not descriptors. So a RELEASE must say which of
 * the process's opens it does not cover: those that other threads are in the middle of. */
#ifndef DYAD_STUB_OPENS_H
#define DYAD_STUB_OPENS_H

#include "stub.h"

#pragma GCC visibility push(hidden)

enum { DYAD_MAX_OPENS = 256 };

/* Returns the stamp for the `version` of an OPEN for writing. */
uint64_t dyad_open_begins(void);

/* Follows once a thread that closes the file would see this open, or it has failed. */
void dyad_open_ends(uint64_t stamp);

struct dyad_opens {
    uint64_t stamps[DYAD_MAX_OPENS];
};

/* Readies a RELEASE. It goes before the caller looks for other writers in the process. */
void dyad_note_opens(struct dyad_call *release, struct dyad_opens *opens);

#pragma GCC visibility pop

#endif
