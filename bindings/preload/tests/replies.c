/* Feeds the stub random replies: whole ones must come out right, and damaged
 * ones must end the call without touching memory that is not theirs. */
#include <sanitizer/common_interface_defs.h>
#include <sys/socket.h>

#include "../../stub/internal.h"
#include "check.h"

enum { ROUNDS = 20000, MAX_FRAMES = 6, MAX_FRAME = 1500, MAX_DATA = MAX_FRAMES * MAX_FRAME };

struct bytes {
    size_t length;
    char at[2 * MAX_DATA];
};

static void append(struct bytes *bytes, const void *more, size_t length) {
    memcpy(bytes->at + bytes->length, more, length);
    bytes->length += length;
}

static int collect(void *context, const void *bytes, size_t length) {
    append(context, bytes, length);
    return 0;
}

static void add_frame(struct bytes *stream, struct dyad_reply_header header, struct bytes *payloads) {
    size_t sizes[] = {0, 1, 231, 232, 233, 255, 256, 511, 512, 513, below(MAX_FRAME)};
    header.length = payloads ? (uint32_t)PICK(sizes) : 0;
    append(stream, &header, sizeof header);
    for (size_t i = 0; i < header.length; i++) {
        char byte = (char)('a' + below(26));
        append(stream, &byte, 1);
        append(payloads, &byte, 1);
    }
}

static void damage(struct bytes *stream) {
    if (!below(4)) stream->length = below(stream->length);
    else stream->at[below(below(2) ? sizeof(struct dyad_reply_header) : stream->length)] ^= 1 << below(8);
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static void try_reply(bool damaged) {
    static struct bytes stream, data, last, collected;
    stream.length = data.length = last.length = collected.length = 0;
    for (size_t left = below(MAX_FRAMES); left--;) {
        struct dyad_reply_header header = {.kind = below(4) ? DYAD_KIND_DATA : DYAD_KIND_WAITING,
                                           .value = (int64_t)data.length};
        add_frame(&stream, header, header.kind == DYAD_KIND_DATA ? &data : NULL);
    }
    int failure = below(4) ? 0 : EIO;
    add_frame(&stream, (struct dyad_reply_header){.error = failure, .value = (int64_t)data.length}, &last);
    if (damaged) damage(&stream);

    int ends[2];
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "%m");
    CHECK(write(ends[1], stream.at, stream.length) == (ssize_t)stream.length, "%m");
    shutdown(ends[1], SHUT_WR);

    size_t room = 1 + below(600);
    struct dyad_connection connection = {.fd = ends[0]};
    struct dyad_call call = {
        .op = DYAD_OP_READ, .path = "/f",
        .into = below(2) ? malloc(data.length) : NULL, .into_capacity = data.length,
        .on_data = collect, .context = &collected,
        .answer = malloc(room), .answer_capacity = room,
        .error = calloc(room, 1), .error_capacity = room,
    };
    int error = dyad_exchange(&connection, &call, NULL);
    CHECK(error >= DYAD_BROKEN && call.placeholder == -1 && strlen(call.error) < room, "%d", error);
    CHECK(error || !call.into || (size_t)call.value <= data.length, "a count past the buffer");
    if (!damaged) {
        CHECK(error == failure && connection.reusable, "%d", error);
        CHECK(call.into || collected.length == data.length, "%zu bytes", collected.length);
        CHECK(!memcmp(call.into ? call.into : collected.at, data.at, data.length), "wrong data");
        size_t length = failure ? strlen(call.error) : call.answer_length;
        CHECK(length == smaller(last.length, failure ? room - 1 : room), "%zu bytes", length);
        CHECK(!memcmp(failure ? call.error : call.answer, last.at, length), "a wrong last payload");
    }
    free(call.into);
    free(call.answer);
    free(call.error);
    close(ends[0]);
    close(ends[1]);
}

int main(int argc, char **argv) {
    seed(argc, argv);
    /* Damage turns some frames into notices, which are not worth showing. */
    int messages = dup(STDERR_FILENO);
    stderr = fdopen(messages, "w");
    __sanitizer_set_report_fd((void *)(long)messages);
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    for (int i = 0; i < ROUNDS; i++) try_reply(i % 2);
    return 0;
}
