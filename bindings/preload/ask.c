/* The requests that go before and after a program's own call. */
#include "preload.h"

static int request(struct answer *answer, enum dyad_op op, uint32_t flags, int dirfd, const char *path,
                   bool follow, uint64_t stamp) {
    struct dyad_call call = {.op = op, .flags = flags, .version = stamp, .placeholder = -1};
    int error = 0;
    answer->path[0] = 0;
    if (is_active() && is_readable(path))
        error = dyad_stub_call_at(&stub, &call, dirfd, path, follow, answer->path);
    answer->managed = call.path != NULL;
    /* A new managed directory may reuse the inode of one that was not. */
    if (answer->managed) forget_directories();
    answer->outcome = call.outcome;
    answer->stamp = stamp;
    answer->placeholder = call.placeholder;
    answer->inode = (uint64_t)call.value;
    if (error && !answer->managed) answer->path[0] = 0;
    return answer->managed ? error : 0;
}

int ask(struct answer *answer, enum dyad_op op, uint32_t flags, int dirfd, const char *path,
        bool follow) {
    return ask_stamped(answer, op, flags, dirfd, path, follow, 0);
}

int ask_stamped(struct answer *answer, enum dyad_op op, uint32_t flags, int dirfd, const char *path,
                bool follow, uint64_t stamp) {
    int error = request(answer, op, flags, dirfd, path, follow, stamp);
    if (answer->managed) end_windows();
    return error;
}

int ask_about_entry(struct answer *answer, int dirfd, const char *path, bool follow) {
    return request(answer, DYAD_OP_STAT, 0, dirfd, path, follow, 0);
}

int prepare_name(struct answer *answer, int dirfd, const char *path, bool *published_elsewhere) {
    int error = ask(answer, DYAD_OP_STAT, DYAD_FLAG_NO_WAIT, dirfd, path, false);
    forget_directories(); /* the name may be a link that is about to go */
    *published_elsewhere = answer->placeholder >= 0;
    if (answer->placeholder >= 0) SYS(close, answer->placeholder);
    return error == ENOENT ? 0 : error;
}

NOINLINE static int bring_managed(int dirfd, const char *path, bool follow, uint32_t flags) {
    struct answer answer;
    return ask(&answer, DYAD_OP_OPEN, DYAD_FLAG_READ | DYAD_FLAG_UNSEEN | flags, dirfd, path, follow);
}

int bring(int dirfd, const char *path, bool follow, uint32_t flags) {
    return is_outside(dirfd, path) ? 0 : bring_managed(dirfd, path, follow, flags);
}

int tell(enum dyad_op op, uint32_t flags, const char *resolved) {
    struct dyad_call call = {.op = op, .flags = flags, .path = resolved};
    end_windows();
    return dyad_stub_call(&stub, &call);
}

bool lost_race(const struct answer *answer, int *attempts) {
    enum { MAX_ATTEMPTS = 100 };
    return errno == ENOENT && answer->outcome & (DYAD_OUTCOME_PUBLISHED | DYAD_OUTCOME_PUBLISHED_DIR) &&
           ++*attempts < MAX_ATTEMPTS;
}
