/* What becomes of a process's files at fork, exec and exit. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "../stub/conflict.h"
#include "versions.h"
#include "writers.h"

/* Two, so that the child of a vfork does not overwrite its parent's. */
static _Atomic int exit_owed_by_owner, exit_owed_by_child;
static int quick_status;

void owe_exit(void) { *(owns_writers() ? &exit_owed_by_owner : &exit_owed_by_child) = sys_getpid(); }

/* A descriptor that a raw system call closed may now be something else. */
static struct writer *live_descriptor(int fd) {
    struct writer *writer = writer_at(&descriptor_writers, fd);
    return writer && id_of_descriptor(fd) == (writer->file & ~(file_id)LEAVING) ? writer : NULL;
}

static bool survives_exec(file_id file) {
    for (int fd = 0; fd < descriptor_writers.end; fd++) {
        struct writer *writer = writer_at(&descriptor_writers, fd);
        if (writer && writer->file == file && SYS(fcntl, fd, F_GETFD) == 0) return true;
    }
    return false;
}

bool writes_across_exec(void) {
    if (!owns_writers()) return exit_owed_by_child == sys_getpid();
    for (int fd = 0; fd < descriptor_writers.end; fd++)
        if (live_descriptor(fd) && SYS(fcntl, fd, F_GETFD) == 0) return true;
    return false;
}

NOINLINE static void tell_of_each(enum dyad_op op) {
    char path[DYAD_PATH_MAX];
    for (int fd = 0; fd < descriptor_writers.end; fd++) {
        struct writer *writer = live_descriptor(fd);
        if (writer && !(op == DYAD_OP_RELEASE && survives_exec(writer->file)) &&
            locate_descriptor(fd, writer, path) && dyad_stub_roles(&stub, path))
            tell(op, write_flags_of(fd), path);
    }
    for (int i = 0; i < mapping_writers.end; i++) {
        struct writer *writer = writer_at(&mapping_writers, i);
        if (writer && !(writer->file & LEAVING) &&
            !(op == DYAD_OP_RELEASE && survives_exec(writer->file)) &&
            locate_mapping(writer, path) && dyad_stub_roles(&stub, path))
            tell(op, DYAD_FLAG_WRITE, path);
    }
}

/* The next program will not know of the files that exec closes. The service
 * publishes them once they really have no writer. */
void release_before_exec(void) {
    if (has_writers() && owns_writers()) tell_of_each(DYAD_OP_RELEASE);
}

void hold_all_again(void) {
    if (has_writers() && owns_writers()) tell_of_each(DYAD_OP_HOLD);
}

/* The threads that were closing something do not exist in the child. */
static void inherit_writers(void) {
    own_writers();
    for (int fd = 0; fd < descriptor_writers.end; fd++) {
        struct writer *writer = writer_at(&descriptor_writers, fd);
        if (writer) writer->file = live_descriptor(fd) ? writer->file & ~(file_id)LEAVING : 0;
    }
    for (int i = 0; i < mapping_writers.end; i++) {
        struct writer *writer = writer_at(&mapping_writers, i);
        if (writer && writer->file & LEAVING) writer->file = 0;
    }
    hold_all_again();
}

EXPORT pid_t _Fork(void) {
    pid_t pid = NEXT(_Fork)();
    if (!pid && is_active()) inherit_writers();
    return pid;
}

/* Other threads are still running, so each number and address stays valid. */
static void drop_writers(void) {
    int null = (int)SYS(openat, AT_FDCWD, "/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; fd < descriptor_writers.end; fd++) {
        struct writer *writer = writer_at(&descriptor_writers, fd);
        if (live_descriptor(fd) && SYS(dup3, null, fd, 0) < 0) SYS(close, fd);
        if (writer) writer->file = 0;
    }
    for (int i = 0; i < mapping_writers.end; i++) {
        struct writer *writer = writer_at(&mapping_writers, i);
        if (!writer || writer->file & LEAVING) continue;
        SYS(mmap, writer->start, writer->end - writer->start, PROT_READ | PROT_WRITE,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
        writer->file = 0;
    }
}

/* Whether a stream of a managed file could not write what it had buffered. */
static bool flush_lost_bytes(void) {
    /* glibc's fcloseall is the flush that exit is about to do; it closes nothing. */
    return fcloseall() && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == EIO);
}

/* Returns the status to exit with: a file that was not published is a failure. */
static int finish_files(int status, bool flush) {
    int pid = sys_getpid();
    bool holds = has_writers() && owns_writers();
    if (!holds && exit_owed_by_owner != pid && exit_owed_by_child != pid) return status;

    if (holds && !(status & 0xff)) {
        if (flush && flush_lost_bytes()) {
            dyad_stub_print("buffered output could not be written at exit, so the open files are "
                            "not published; make room and run again", NULL);
            status = EXIT_FAILURE;
        } else {
            drop_writers();
        }
    }
    struct dyad_call call = {.op = DYAD_OP_EXIT, .a = status & 0xff};
    bool failed = dyad_stub_call(&stub, &call) && holds;
    return failed && !(status & 0xff) ? EXIT_FAILURE : status;
}

static int finish_process(int status, bool flush) {
    if (stage != STAGE_ACTIVE) return status;
    status = finish_files(status, flush);
    bool clean = !(status & 0xff);
    if (!dyad_conflict_take(&stub, clean) || !clean) return status;
    /* Another status means leaving by _exit, which flushes nothing. */
    if (flush) fcloseall();
    return EXIT_FAILURE;
}

static _Noreturn void exit_now(int status) {
    NEXT(_exit)(status);
    __builtin_unreachable();
}

static void finish_at_exit(int status, void *unused) {
    (void)unused;
    int final = finish_process(status, true);
    if (final != status) exit_now(final);
}

EXPORT void _exit(int status) { exit_now(finish_process(status, false)); }
ALIAS(_Exit, _exit);

static void finish_at_quick_exit(void) { exit_now(finish_process(quick_status, false)); }

EXPORT void quick_exit_old(int status) { NEXT_OLD(quick_exit)(quick_status = status); }

EXPORT void quick_exit_new(int status) { NEXT_NEW(quick_exit)(quick_status = status); }
EXPORT_VERSIONS(quick_exit);

/* Handlers run last first, and the one that runs all libraries' destructors is
 * registered after their constructors, so ours comes after every one of them. */
void follow_process(void) {
    on_exit(finish_at_exit, NULL);
    at_quick_exit(finish_at_quick_exit);
    pthread_atfork(NULL, NULL, inherit_writers);
}
