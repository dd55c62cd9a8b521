/* libdyad_wrapper.so: replaces libc's file functions in unmodified programs.
 *
 * Each replacement decides whether its path is managed. If not, it calls the
 * next library's function. If so, it asks the service first, makes the
 * program's own call, and tells the service what changed. All rules are the
 * service's; the only state here is which descriptors and mappings write to
 * managed files, and open listings.
 *
 * Functions return as libc's do, -1 with errno, unless they say otherwise. */
#ifndef DYAD_PRELOAD_H
#define DYAD_PRELOAD_H

#include <stdatomic.h>

#include "../stub/opens.h"
#include "../stub/path.h"
#include "../stub/sys.h"

#define EXPORT __attribute__((visibility("default")))
#define NOINLINE __attribute__((noinline))

/* On 64-bit systems open64 is open, and so on. */
#define ALIAS(name, target) \
    EXPORT extern __typeof__(target) alias_##name __asm__(#name) \
        __attribute__((alias(#target))) COPY_ATTRIBUTES(target)
#if __has_attribute(copy)
#define COPY_ATTRIBUTES(target) __attribute__((copy(target)))
#else
#define COPY_ATTRIBUTES(target)
#endif

/* NEXT(f) is the f that the program would have called without us. The linker
 * gathers the records, so that all are looked up at the start: dlsym is not
 * safe in a signal handler. */
struct next {
    const char *name;
    const char *version, *other_version; /* see versions.h */
    void *_Atomic function;
};
void *look_up_next(struct next *next);
void look_up_all_next(void);
long missing_function(void);
#define HAS_NEXT(name) ((void *)NEXT(name) != (void *)missing_function)
#define NEXT(name) NEXT_IN(name, NULL, NULL)
#define NEXT_IN(name, version, other_version) \
    ({ \
        static struct next next __attribute__((section("dyad_next"), used)) = { \
            #name, version, other_version, NULL}; \
        void *function = atomic_load_explicit(&next.function, memory_order_relaxed); \
        (__typeof__(&name))(function ? function : look_up_next(&next)); \
    })

/* start.c */
enum stage { STAGE_NEW, STAGE_STARTING, STAGE_IDLE, STAGE_ACTIVE };
extern struct dyad_stub stub;
extern _Atomic enum stage stage;
extern bool has_started_with_program;
bool start(void);

/* Other libraries' constructors may call us before ours has run. */
static inline bool is_active(void) {
    enum stage now = atomic_load_explicit(&stage, memory_order_acquire);
    return now == STAGE_ACTIVE || (now == STAGE_NEW && start());
}

static inline int fail(int error) {
    errno = error;
    return -1;
}

static inline int result_of(int error) { return error ? fail(error) : 0; }

static inline long from_kernel(long result) { return result < 0 ? fail((int)-result) : result; }

static inline bool follows(int at_flags) { return !(at_flags & AT_SYMLINK_NOFOLLOW); }

/* Like atoi, which since glibc 2.38 needs a symbol that older ones lack. */
static inline int number_in(const char *text) {
    unsigned number = 0;
    while (*text >= '0' && *text <= '9') number = number * 10 + (unsigned)(*text++ - '0');
    return (int)number;
}

static inline uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 32;
}

/* readable.c */
void start_readable(void);
/* False for NULL, and for a path that the kernel will refuse with EFAULT or as too
 * long. Nothing may look at a program's path before this or is_outside has. */
bool is_readable(const char *path);
/* Whether is_readable is likely to need no system call. */
bool is_in_known_memory(const void *address);
/* For before memory is unmapped or made unreadable. */
void doubt_memory(const void *address);

/* outside.c */

/* Whether a path is unmanaged provided that it crosses no link. */
bool seems_outside(int dirfd, const char *path);
/* True only if it is, or cannot be read. False means that the path must be resolved to tell. */
bool is_outside(int dirfd, const char *path);
/* Whether a walk from this path can reach a managed directory without a link. */
bool may_lead_inside(const char *path);
/* Whether a resolved path is managed, or above a managed directory. */
bool is_related(const char *resolved);
bool has_linkless_open(void);

/* recall.c. A directory's path as of a moment ago; false if it has none. */
bool recall_directory(int dirfd, char path[DYAD_PATH_MAX]);
/* Whether a path's parent, links and all, leads to a directory that is not related. */
bool learn_outside_parent(int dirfd, const char *path);
bool recall_outside_parent(int dirfd, const char *path);
/* For after the process may have changed directory or moved one. */
void forget_directories(void);
/* For before a descriptor is closed or replaced. */
void forget_descriptor(int fd);

/* ask.c. These return 0 or an errno value. */

/* What the service said about a path. */
struct answer {
    bool managed;
    unsigned outcome;
    int placeholder; /* stands for a file that is not here, or is its stream, or is -1 */
    uint64_t inode;  /* unless 0, the one to report in place of the placeholder's */
    uint64_t stamp;  /* of an open for writing, for dyad_open_ends */
    char path[DYAD_PATH_MAX];
};

/* Asks ahead of the program's own call. An unmanaged path gives 0. */
int ask(struct answer *answer, enum dyad_op op, uint32_t flags, int dirfd, const char *path,
        bool follow);
int ask_stamped(struct answer *answer, enum dyad_op op, uint32_t flags, int dirfd, const char *path,
                bool follow, uint64_t stamp);
/* The same for a call that only describes the entry of a listing; see window.h. */
int ask_about_entry(struct answer *answer, int dirfd, const char *path, bool follow);
/* Makes the directories that lead to a path, without waiting or fetching. */
int prepare_name(struct answer *answer, int dirfd, const char *path, bool *published_elsewhere);
/* Brings a file here, if it is managed. */
int bring(int dirfd, const char *path, bool follow, uint32_t flags);
/* Reports on a resolved path after the program's own call. */
int tell(enum dyad_op op, uint32_t flags, const char *resolved);
/* Whether a call that just failed lost a race with eviction, and should ask again. */
bool lost_race(const struct answer *answer, int *attempts);

/* window.c. For before any request that neither ask nor tell makes. */
void end_windows(void);

/* open.c */
void start_open(void);
int open_at(int dirfd, const char *path, int flags, mode_t mode);
/* Opens in one system call a path that is unmanaged; false if that takes more. */
bool open_outside(int dirfd, const char *path, int flags, mode_t mode, int *fd);
/* Asks, and has `opener` make the program's own call and return its descriptor.
 * If the file is to be read as it is written, `opener` is given that stream in place of -1. */
int open_with(int dirfd, const char *path, int flags, int (*opener)(void *, int stream), void *context);
/* After TRACK, the caller owes dyad_open_ends. If the open is its own, and not a child's,
 * it may find a stream in `placeholder`, and must ask again after lost_race. */
int ask_to_open(struct answer *answer, int dirfd, const char *path, int flags, bool is_own);

/* immutable.c */
void start_immutable(void);
bool is_immutable_open(int flags);
int open_immutable(int dirfd, const char *path, int flags);

/* exec.c. Returns 0 or an errno value. */
int bring_program(int dirfd, const char *path, bool search);

/* witness.c. The second returns only if the program needs no witness. */
bool may_need_witness(void);
void exec_under_witness(const char *path, char *const arguments[], char *const environment[]);

/* stat.c */
int stat_at(int dirfd, const char *path, struct stat *status, int flags);

#endif
