/* Decides when a listing gets a window, and answers from it.
 *
 * A file that is described this way has a made-up inode, and a lease holds up the
 * directory's writers. So only a run of describing calls earns a window, and any
 * other request ends it: programs that open what they describe never get one. */
#include "window.h"

#include <time.h>

#include "writers.h"

enum {
    WINDOWS = 8,
    MAX_NAMES = 512,
    NAME_BYTES = 16 << 10,
    RUN = 16, /* the entries that earn a window, and the answers that make one worth its cost */
    AFTER_REFUSAL = 1024,
    MAX_PATIENCE = 1 << 20,
};

/* It has its own copy of the names, since another thread may close the stream.
 * Whoever finds it busy, such as a signal handler, does without it. */
struct window {
    _Atomic bool busy;
    _Atomic int fd_plus_one; /* of its stream; 0 once that is closed */
    file_id directory;

    unsigned run, patience; /* entries described in a row, and how many earn a window */
    unsigned requests;      /* other_requests when the run began */
    bool counted, served;   /* the present entry is part of `run`, and of `answered` */

    unsigned count, index; /* of the names, and of the present entry */
    size_t length, offset; /* the same in bytes */

    bool filled, is_plain;
    unsigned answered;
    uint64_t sent, lease;
    uint64_t route, place; /* hashes of the program's path to the directory, and of the real one */
    uid_t user;
    gid_t group;

    char names[NAME_BYTES];
    struct description files[MAX_NAMES];
};

static struct window windows[WINDOWS];
static _Atomic unsigned other_requests;
static __thread struct window *last_read __attribute__((tls_model("initial-exec")));

void end_windows(void) { other_requests++; }

static bool take(struct window *w) { return !atomic_exchange_explicit(&w->busy, true, memory_order_acquire); }

static void give_back(struct window *w) { atomic_store_explicit(&w->busy, false, memory_order_release); }

/* The service's clock for leases: it goes on during a suspend. */
static uint64_t uptime(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t length) {
    while (length--) hash = mix(hash, (unsigned char)*bytes++);
    return hash;
}

/* Each window that was not worth its lease makes the next one harder to earn. */
static void empty(struct window *w, bool in_vain) {
    if (w->filled && (in_vain || w->answered < RUN)) {
        if (w->patience < MAX_PATIENCE) w->patience *= 2;
        w->run = 0;
    }
    w->filled = false;
}

static void copy_names(struct window *w, struct listing rest) {
    unsigned wanted = w->run >= w->patience ? MAX_NAMES : 1;
    w->count = w->index = 0;
    w->length = w->offset = 0;
    for (struct dirent *entry; w->count < wanted && (entry = peek_entry(&rest)); w->count++) {
        size_t size = strlen(entry->d_name) + 1;
        if (w->length + size > NAME_BYTES) break;
        memcpy(w->names + w->length, entry->d_name, size);
        w->length += size;
        rest.position += entry->d_reclen;
    }
}

static bool advance(struct window *w, const char *name) {
    if (w->index + 1 >= w->count) return false;
    w->index++;
    w->offset += strlen(w->names + w->offset) + 1;
    return !strcmp(w->names + w->offset, name);
}

void move_window(int fd, const struct listing *listing) {
    struct window *w = last_read = &windows[fd % WINDOWS];
    if (!take(w)) return;
    file_id directory = id_of(&listing->directory);
    if (w->fd_plus_one != fd + 1 || w->directory != directory) {
        w->fd_plus_one = fd + 1;
        w->directory = directory;
        w->patience = RUN;
        w->run = w->count = 0;
        w->filled = false;
    }
    w->counted = w->served = false;
    if (!advance(w, peek_entry(listing)->d_name)) {
        empty(w, false);
        copy_names(w, *listing);
    }
    give_back(w);
}

void close_window(int fd) {
    atomic_compare_exchange_strong(&windows[fd % WINDOWS].fd_plus_one, &(int){fd + 1}, 0);
}

/* A managed link may be outdated, and the lease does not cover it. */
static int refuse_managed_link(void *unused, const char *link) {
    (void)unused;
    return dyad_stub_roles(&stub, link) ? ELOOP : 0;
}

/* A security label passes from a directory to its new files. */
static bool is_plain(const char *directory) {
    static const char label[] = "security.selinux";
    char names[sizeof label];
    long length = SYS(listxattr, directory, names, sizeof names);
    return !length || length == -ENOTSUP || (length == sizeof label && !memcmp(names, label, sizeof label));
}

/* Asks about the names from the present one on. */
NOINLINE static int fill(struct window *w, int dirfd, const char *directory, const struct stat *status) {
    char resolved[DYAD_PATH_MAX], line[256];
    struct dyad_link_check links = {refuse_managed_link, NULL};
    struct dyad_call call = {
        .op = DYAD_OP_DESCRIBE,
        .path = resolved,
        .rest = w->names + w->offset,
        .rest_length = w->length - w->offset,
        .answer = w->files + w->index,
        .answer_capacity = (w->count - w->index) * sizeof *w->files,
        .error = line,
        .error_capacity = sizeof line,
    };
    w->filled = true;
    w->answered = 0;
    w->sent = uptime();
    int error = dyad_path_resolve(dirfd, directory, true, &links, resolved);
    if (!error) error = dyad_stub_call(&stub, &call);
    if (error || call.value <= 0 || call.answer_length != call.answer_capacity) {
        empty(w, true);
        if (w->patience < AFTER_REFUSAL) w->patience = AFTER_REFUSAL;
        /* The ordinary request reports the others, but must not wait all over again. */
        if (error == ETIMEDOUT) dyad_stub_print(line, NULL);
        return error == ETIMEDOUT || error == EINTR ? error : 0;
    }
    w->lease = (uint64_t)call.value;
    w->place = hash_bytes(1, resolved, strlen(resolved));
    w->is_plain = is_plain(resolved);
    w->user = (uid_t)SYS(geteuid, 0);
    w->group = status->st_mode & S_ISGID ? status->st_gid : (gid_t)SYS(getegid, 0);
    return 0;
}

/* Counts the present entry, and reports whether there is a window or should be one. */
static bool extend_run(struct window *w) {
    unsigned requests = other_requests;
    if (w->requests != requests) {
        empty(w, true);
        w->requests = requests;
        w->run = 0;
    }
    if (w->filled && uptime() - w->sent >= w->lease) empty(w, false);
    w->run += !w->counted;
    w->counted = true;
    return w->filled || (w->run > w->patience && w->count - w->index >= RUN);
}

static int look(struct window *w, int dirfd, const char *path, struct glimpse *glimpse, char *directory) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    size_t prefix = (size_t)(name - path);
    if (!w->count || prefix + 2 > DYAD_PATH_MAX || strcmp(name, w->names + w->offset)) return 0;
    glimpse->is_entry = true;
    if (!extend_run(w)) return 0;

    struct stat status;
    memcpy(mempcpy(directory, path, prefix), ".", 2);
    if (SYS(newfstatat, dirfd, directory, &status, 0) || id_of(&status) != w->directory) return 0;
    uint64_t route = hash_bytes((unsigned)dirfd, path, prefix);
    if (!w->filled) {
        int error = fill(w, dirfd, directory, &status);
        w->route = route;
        /* The answer itself may have taken longer than the lease. */
        if (!w->filled || uptime() - w->sent >= w->lease) return error;
    }
    const struct description *file = &w->files[w->index];
    if (route != w->route || !file->outcome) return 0;
    /* The service has not looked at the disk, and no lease covers what is not published. */
    if (file->outcome == DYAD_OUTCOME_PLACEHOLDER &&
        SYS(newfstatat, dirfd, path, &status, AT_SYMLINK_NOFOLLOW) != -ENOENT)
        return 0;
    w->answered += !w->served;
    w->served = true;
    /* Equal names in two directories must not pass for one file. */
    uint64_t inode = hash_bytes(mix(w->place, file->version), name, strlen(name)) >> 1 | 1;
    *glimpse = (struct glimpse){*file, inode, w->user, w->group, w->is_plain, true};
    return 0;
}

int look_through_window(int dirfd, const char *path, struct glimpse *glimpse, char directory[DYAD_PATH_MAX]) {
    struct window *w = last_read;
    *glimpse = (struct glimpse){0};
    if (!w || !w->fd_plus_one || !take(w)) return 0;
    int error = look(w, dirfd, path, glimpse, directory);
    give_back(w);
    return error;
}
