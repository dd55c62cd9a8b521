/* The numbers and frames of docs/socket-protocol.md. */
#ifndef DYAD_STUB_PROTOCOL_H
#define DYAD_STUB_PROTOCOL_H

#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "frames are sent as they lie in memory, which must be little-endian"
#endif

#define DYAD_PROTOCOL_VERSION 1
#define DYAD_MAX_PAYLOAD (1u << 20)
#define DYAD_TEMP_PREFIX ".dyad-tmp-"
#define DYAD_TYPE_HIDDEN 255

enum dyad_op {
    DYAD_OP_HELLO = 1,
    DYAD_OP_OPEN,
    DYAD_OP_STAT,
    DYAD_OP_LIST,
    DYAD_OP_HOLD,
    DYAD_OP_RELEASE,
    DYAD_OP_EXIT,
    DYAD_OP_CHANGED,
    DYAD_OP_RENAME,
    DYAD_OP_REMOVE,
    DYAD_OP_PUBLISH,
    DYAD_OP_FETCH,
    DYAD_OP_LOCATE,
    DYAD_OP_READ,
    DYAD_OP_PREFETCH,
    DYAD_OP_SEAL,
    DYAD_OP_TASK_BEGIN,
    DYAD_OP_TASK_END,
    DYAD_OP_STATUS,
    DYAD_OP_STOP,
};

enum dyad_request_flag {
    DYAD_FLAG_READ = 1,
    DYAD_FLAG_WRITE = 2,
    DYAD_FLAG_CREATE = 4,
    DYAD_FLAG_TRUNCATE = 8,
    DYAD_FLAG_EXCLUSIVE = 16,
    DYAD_FLAG_NO_WAIT = 32,
    DYAD_FLAG_MAPPED = 64,
    DYAD_FLAG_FAILED = 128,
    DYAD_FLAG_TREE = 256,
    DYAD_FLAG_EXCHANGE = 512,
    DYAD_FLAG_DIRECTORY = 1024,
    DYAD_FLAG_WAIT = 2048,
    DYAD_FLAG_ABANDON = 4096,
};

enum dyad_reply_kind { DYAD_KIND_DONE, DYAD_KIND_WAITING, DYAD_KIND_NOTICE, DYAD_KIND_DATA };

enum dyad_outcome {
    DYAD_OUTCOME_TRACK = 1,
    DYAD_OUTCOME_AGAIN = 2,
    DYAD_OUTCOME_PLACEHOLDER = 4,
    DYAD_OUTCOME_PUBLISHED = 8,
};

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

/* The answer to LOCATE. The owner's name follows it. */
struct dyad_location {
    uint64_t version;
    int64_t size, mtime_ns;
    uint32_t mode, rank;
};

#endif
