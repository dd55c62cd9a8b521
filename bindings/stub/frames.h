/* The frames of docs/socket-protocol.md. */
#ifndef DYAD_STUB_FRAMES_H
#define DYAD_STUB_FRAMES_H

#include <assert.h>
#include <stdint.h>

#include "protocol.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "frames are sent as they lie in memory, which must be little-endian"
#endif

struct dyad_request_header {
    uint32_t length;
    uint16_t op, path_length;
    uint32_t flags, zero;
    int64_t a, b;
    uint64_t version;
};

struct dyad_reply_header {
    uint32_t length;
    uint16_t kind, outcome;
    int32_t error;
    uint32_t zero;
    int64_t value;
};

static_assert(sizeof(struct dyad_request_header) == DYAD_REQUEST_HEADER_SIZE, "as in Go");
static_assert(sizeof(struct dyad_reply_header) == DYAD_REPLY_HEADER_SIZE, "as in Go");

/* The answer to LOCATE. The owner's name follows it. */
struct dyad_location {
    uint64_t version;
    int64_t size, mtime_ns;
    uint32_t mode, rank;
};

#endif
