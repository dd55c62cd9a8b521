/* Makes `dyad run` fail if a change was refused anywhere below it, though shells
 * and others ignore what close returns. See cmd/dyad/conflict.go. */
#ifndef DYAD_STUB_CONFLICT_H
#define DYAD_STUB_CONFLICT_H

#include "stub.h"

#pragma GCC visibility push(hidden)

/* Leaves a marker for each `dyad run` above this process. path may be NULL. */
void dyad_conflict_note(const struct dyad_stub *stub, const char *path);

/* If this process is a `dyad run` and has a marker, removes it, prints its line
 * if asked to, and returns true. */
bool dyad_conflict_take(const struct dyad_stub *stub, bool print);

#pragma GCC visibility pop
#endif
