/* DYAD_IMMUTABLE: opens finished files without asking the service.
 *
 * A copy gets its modification time from the catalog when it is whole, so that
 * time is older than the file itself, while any write makes it newer. Other
 * files are asked about once, and remembered for as long as they do not change. */
#include "writers.h"

enum { REMEMBERED_FILES = 1 << 16 };

static bool immutable, trusts_copies;
static _Atomic uint64_t confirmed_files[REMEMBERED_FILES];

void start_immutable(void) {
    immutable = dyad_stub_switch(&stub, "DYAD_IMMUTABLE");
    /* Shared storage has no copies, and its times come from several clocks. */
    const char *mux = dyad_stub_setting(&stub, "DYAD_SERVICE_MUX");
    trusts_copies = !dyad_stub_switch(&stub, "DYAD_SHARED_STORAGE") && (!mux || !strcmp(mux, "1"));
}

bool is_immutable_open(int flags) {
    enum { HARMLESS = O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOFOLLOW | O_NOATIME | O_DIRECT };
    return immutable && !(flags & ~HARMLESS);
}

static bool describe(int dirfd, const char *path, struct statx *status) {
    unsigned wanted = STATX_TYPE | STATX_INO | STATX_SIZE | STATX_MTIME | STATX_CTIME | STATX_BTIME;
    return !SYS(statx, dirfd, path, AT_EMPTY_PATH, wanted, status);
}

static int64_t nanoseconds(struct statx_timestamp time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

static uint64_t digest(const struct statx *status) {
    uint64_t device = (uint64_t)status->stx_dev_major << 32 | status->stx_dev_minor;
    return mix(mix(mix(mix(0, device), status->stx_ino), status->stx_size),
               (uint64_t)nanoseconds(status->stx_ctime));
}

static bool is_finished(const struct statx *status) {
    if (!S_ISREG(status->stx_mode)) return true;
    if (trusts_copies && status->stx_mask & STATX_BTIME &&
        nanoseconds(status->stx_mtime) < nanoseconds(status->stx_btime))
        return true;
    uint64_t key = digest(status);
    return confirmed_files[key % REMEMBERED_FILES] == key;
}

/* Closing a descriptor would drop the program's locks on its file, so an early
 * one is kept unless the service put another file in its place. */
NOINLINE static int confirm(int dirfd, const char *path, int flags, int fd, struct statx *early) {
    struct answer answer;
    struct statx now;
    int attempts = 0;
    do {
        int error = ask_to_open(&answer, dirfd, path, flags, true);
        bool streams = answer.outcome & DYAD_OUTCOME_STREAM;
        if (fd >= 0 && !error && !streams && describe(dirfd, path, &now) && now.stx_ino == early->stx_ino) {
            uint64_t key = digest(early);
            if (answer.outcome & DYAD_OUTCOME_PUBLISHED || !answer.managed)
                confirmed_files[key % REMEMBERED_FILES] = key;
            return fd;
        }
        if (fd >= 0) SYS(close, fd);
        if (error) return fail(error);
        fd = streams ? answer.placeholder : NEXT(openat)(dirfd, path, flags);
    } while (fd < 0 && lost_race(&answer, &attempts));
    return fd;
}

int open_immutable(int dirfd, const char *path, int flags) {
    struct statx status = {0};
    int saved = errno, fd = NEXT(openat)(dirfd, path, flags);
    if (fd < 0 && errno == EINTR) return -1;
    errno = saved;
    if (fd >= 0 && describe(fd, "", &status) && is_finished(&status)) return fd;
    return confirm(dirfd, path, flags, fd, &status);
}
