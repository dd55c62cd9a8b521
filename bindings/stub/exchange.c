/* Sends one request and reads the frames of its reply. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>

#include "internal.h"

enum { SMALL_PAYLOAD = 512, WITH_DESCRIPTOR = DYAD_OUTCOME_PLACEHOLDER | DYAD_OUTCOME_STREAM };

struct reader {
    struct dyad_connection *connection;
    struct dyad_call *call;
    struct dyad_deadline *deadline;
    bool waiting, signalled;
    size_t start, end;
    char ahead[256]; /* so that a usual reply takes one system call */
    char *large; /* mapped for the first payload that is not small */
};

/* Waits for a socket that does not block. A signal before the wait for a name has
 * begun is only noted. */
static int await_socket(struct reader *reader, short events) {
    /* Most replies come within a millisecond, which is worth a cheaper poll. A
     * signal that early is one from the instant before the wait. */
    struct pollfd socket = {reader->connection->fd, events, 0};
    struct timespec moment = {.tv_nsec = 1000000};
    if (!reader->waiting && SYS(ppoll, &socket, 1, &moment, NULL, KERNEL_SIGSET) > 0) return 0;

    int error = dyad_deadline_await(reader->deadline, socket.fd, events, reader->waiting);
    if (error != EINTR || reader->waiting) return error;
    reader->signalled = true;
    return 0;
}

static int send_request(struct reader *reader) {
    const struct dyad_call *call = reader->call;
    size_t path_length = call->path ? strlen(call->path) : 0;
    if (path_length >= DYAD_PATH_MAX) return ENAMETOOLONG;
    if (call->rest_length > DYAD_MAX_PAYLOAD - path_length) return E2BIG;
    struct dyad_request_header header = {
        .length = (uint32_t)(path_length + call->rest_length),
        .op = (uint16_t)call->op,
        .path_length = (uint16_t)path_length,
        .flags = call->flags,
        .a = call->a,
        .b = call->b,
        .version = call->version,
    };
    struct iovec parts[] = {{&header, sizeof header},
                            {(void *)call->path, path_length},
                            {(void *)call->rest, call->rest_length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
    while (message.msg_iovlen) {
        long sent = SYS(sendmsg, reader->connection->fd, &message, MSG_NOSIGNAL);
        if (sent == -EINTR) continue;
        if (sent == -EAGAIN && reader->deadline) {
            int error = await_socket(reader, POLLOUT);
            if (error) return error;
            continue;
        }
        if (sent < 0) return DYAD_BROKEN;
        for (; message.msg_iovlen && (size_t)sent >= message.msg_iov->iov_len; message.msg_iovlen--)
            sent -= (long)message.msg_iov++->iov_len;
        if (!sent) continue;
        message.msg_iov->iov_base = (char *)message.msg_iov->iov_base + sent;
        message.msg_iov->iov_len -= (size_t)sent;
    }
    return 0;
}

static void keep_descriptors(struct dyad_call *call, struct msghdr *message) {
    struct cmsghdr *control = CMSG_FIRSTHDR(message);
    if (!control || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS) return;
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= control->cmsg_len; at += sizeof(int)) {
        if (call->placeholder >= 0) SYS(close, call->placeholder);
        memcpy(&call->placeholder, CMSG_DATA(control) + at, sizeof(int));
    }
}

/* As in the open of a FIFO, the kernel restarts a wait after a handler with
 * SA_RESTART, and pthread_cancel ends it. */
static long receive_in_wait(int fd, struct msghdr *message) {
    int type;
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    long got = SYS(recvmsg, fd, message, MSG_CMSG_CLOEXEC);
    pthread_setcanceltype(type, NULL);
    return got;
}

static long long monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Most replies come sooner than a sleeping core wakes, so this polls for a moment
 * before it blocks. Each time that polling is in vain, more calls skip it. */
static long receive_soon(int fd, struct msghdr *message) {
    enum { SPIN_NS = 120000, MAX_SKIPS = 64 };
    static _Atomic int skips, skips_left;
    const int flags = MSG_CMSG_CLOEXEC | MSG_DONTWAIT;
    if (skips_left > 0) {
        skips_left--;
    } else {
        for (long long end = monotonic_ns() + SPIN_NS; monotonic_ns() < end; SYS(sched_yield, 0)) {
            long got = SYS(recvmsg, fd, message, flags);
            if (got == -EAGAIN) continue;
            skips = skips / 2;
            return got;
        }
        skips_left = skips;
        skips = skips < MAX_SKIPS / 2 ? 2 * skips + 1 : MAX_SKIPS;
    }
    return SYS(recvmsg, fd, message, MSG_CMSG_CLOEXEC);
}

static int receive_some(struct reader *reader, void *into, size_t capacity, size_t *count) {
    for (;;) {
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
        struct iovec part = {into, capacity};
        struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1,
                                 .msg_control = control, .msg_controllen = sizeof control};
        int fd = reader->connection->fd;
        long got = reader->waiting ? receive_in_wait(fd, &message) : receive_soon(fd, &message);
        if (got > 0) {
            keep_descriptors(reader->call, &message);
            *count = (size_t)got;
            return 0;
        }
        if (got == -EAGAIN && reader->deadline) {
            int error = await_socket(reader, POLLIN);
            if (error) return error;
            continue;
        }
        if (got == -EFAULT) return EFAULT;
        if (got != -EINTR) return DYAD_BROKEN;
        if (reader->waiting) return EINTR;
        reader->signalled = true;
    }
}

static int receive_all(struct reader *reader, void *into, size_t length) {
    for (size_t done = 0, count; done < length; done += count) {
        size_t left = length - done;
        int error = 0;
        if (reader->start == reader->end && left >= sizeof reader->ahead) {
            error = receive_some(reader, (char *)into + done, left, &count);
            if (error) return error;
            continue;
        }
        if (reader->start == reader->end) {
            reader->start = reader->end = 0;
            error = receive_some(reader, reader->ahead, sizeof reader->ahead, &reader->end);
            if (error) return error;
        }
        count = reader->end - reader->start < left ? reader->end - reader->start : left;
        memcpy((char *)into + done, reader->ahead + reader->start, count);
        reader->start += count;
    }
    return 0;
}

static int reject_reply(struct dyad_call *call) {
    return dyad_report_cause(call, EPROTO, "the service's reply makes no sense",
                             "; restart it with the `dyad` that came with this library");
}

static int finish_call(struct reader *reader, const struct dyad_reply_header *frame,
                       const char *payload) {
    struct dyad_call *call = reader->call;
    if (frame->error < 0 || frame->error > 4095) return reject_reply(call);
    if (!frame->error && call->into && (uint64_t)frame->value > call->into_capacity)
        return reject_reply(call);
    reader->connection->reusable = reader->start == reader->end;
    call->outcome = frame->outcome;
    call->value = frame->value;
    if (frame->error) return dyad_report(call, frame->error, payload);
    if (call->outcome & WITH_DESCRIPTOR && call->placeholder < 0)
        return dyad_report_cause(call, EMFILE, "no descriptor is free", "; raise `ulimit -n`");

    call->answer_length =
        frame->length < call->answer_capacity ? frame->length : call->answer_capacity;
    if (call->answer_length) memcpy(call->answer, payload, call->answer_length);
    return 0;
}

static int receive_for_caller(void *reader, void *into, size_t length) {
    return receive_all(reader, into, length);
}

static int receive_in_place(struct reader *reader, const struct dyad_reply_header *frame) {
    struct dyad_call *call = reader->call;
    uint64_t position = (uint64_t)frame->value;
    if (position > call->into_capacity || frame->length > call->into_capacity - position)
        return reject_reply(call);
    if (call->place) return call->place(call->context, position, frame->length, receive_for_caller, reader);
    return receive_all(reader, (char *)call->into + position, frame->length);
}

static char *large_buffer(struct reader *reader) {
    if (reader->large) return reader->large;
    long memory = SYS(mmap, NULL, DYAD_MAX_PAYLOAD + 1, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return reader->large = memory < 0 ? NULL : (char *)memory;
}

static int handle_frame(struct reader *reader, const struct dyad_reply_header *frame) {
    struct dyad_call *call = reader->call;
    if (frame->length > DYAD_MAX_PAYLOAD) return reject_reply(call);
    if (frame->kind == DYAD_KIND_DATA) {
        reader->waiting = false;
        dyad_deadline_renew(reader->deadline);
    }
    if (frame->kind == DYAD_KIND_DATA && call->into) return receive_in_place(reader, frame);

    char small[SMALL_PAYLOAD];
    char *payload = frame->length < sizeof small ? small : large_buffer(reader);
    if (!payload) return ENOMEM;
    int error = receive_all(reader, payload, frame->length);
    if (error) return error;
    payload[frame->length] = 0;

    switch (frame->kind) {
    case DYAD_KIND_DONE:
        return finish_call(reader, frame, payload);
    case DYAD_KIND_WAITING:
        reader->waiting = true;
        dyad_pool_note_waiter(reader->connection);
        return reader->signalled ? EINTR : 0;
    case DYAD_KIND_NOTICE:
        dyad_stub_print(payload, NULL);
        return 0;
    case DYAD_KIND_DATA:
        return call->on_data ? call->on_data(call->context, payload, frame->length) : 0;
    default:
        return reject_reply(call);
    }
}

int dyad_exchange(struct dyad_connection *connection, struct dyad_call *call,
                  struct dyad_deadline *deadline) {
    struct reader reader = {.connection = connection, .call = call, .deadline = deadline};
    struct dyad_reply_header frame = {.kind = DYAD_KIND_WAITING};
    connection->reusable = false;
    call->outcome = 0;
    call->placeholder = -1;

    int error = send_request(&reader);
    while (!error && frame.kind != DYAD_KIND_DONE) {
        error = receive_all(&reader, &frame, sizeof frame);
        if (!error) error = handle_frame(&reader, &frame);
    }
    if (reader.large) SYS(munmap, reader.large, DYAD_MAX_PAYLOAD + 1);
    if (error) call->outcome &= ~(unsigned)WITH_DESCRIPTOR;
    if (call->placeholder >= 0 && !(call->outcome & WITH_DESCRIPTOR)) {
        SYS(close, call->placeholder);
        call->placeholder = -1;
    }
    return error;
}
