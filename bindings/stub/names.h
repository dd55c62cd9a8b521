/* The requests that change names. Each returns 0 or an errno value. */
#ifndef DYAD_STUB_NAMES_H
#define DYAD_STUB_NAMES_H

#include "stub.h"

#pragma GCC visibility push(hidden)

/* dyad_stub_call_at for MAKE_DIR to SET_ATTRIBUTES, whose token it chooses. Unless
 * `follow` is set, a link at the end of the path stays even before a slash. With
 * DYAD_OUTCOME_DECLINED, the caller is to make its own call: that is also the
 * outcome for a path that is not managed, or that ends in "." or "..". */
int dyad_stub_change_name(struct dyad_stub *stub, struct dyad_call *call, int dirfd, const char *path,
                          bool follow, char resolved[DYAD_PATH_MAX]);

/* MOVE or LINK. call->path is then `target`, or NULL. */
int dyad_stub_move_name(struct dyad_stub *stub, struct dyad_call *call, int from_dirfd, const char *from,
                        bool follow, int to_dirfd, const char *to, char source[DYAD_PATH_MAX],
                        char target[DYAD_PATH_MAX]);

#pragma GCC visibility pop
#endif
