/* Makes `dyad run` fail if a change was refused or a stream has failed anywhere
 * below it, though shells and others ignore what close and read return. See cmd/dyad/conflict.go. */
#ifndef DYAD_STUB_CONFLICT_H
#define DYAD_STUB_CONFLICT_H

#include "stub.h"

#pragma GCC visibility push(hidden)

/* Leaves a marker for each `dyad run` above this process. path may be NULL. */
void dyad_conflict_note(const struct dyad_stub *stub, const char *path);

/* If this process is a `dyad run` and has had such a failure, prints its line and
 * returns true. That of a refused change is printed only if asked for. */
bool dyad_conflict_take(struct dyad_stub *stub, bool print);

#pragma GCC visibility pop
#endif
