/* Keeps the tables of writers.h. */
#include "writers.h"

struct table descriptor_writers, mapping_writers;
static int owner;

void own_writers(void) { owner = sys_getpid(); }

bool owns_writers(void) { return owner == sys_getpid(); }

file_id id_of_path(const char *path) {
    struct stat status;
    return SYS(newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) ? 0 : id_of(&status);
}

file_id id_of_descriptor(int fd) {
    struct stat status;
    return SYS(fstat, fd, &status) ? 0 : id_of(&status);
}

bool set_writer(struct writer *writer, file_id file, const char *path) {
    if (!writer || (!writer->path && !(writer->path = map_memory(DYAD_PATH_MAX)))) return false;
    memmove(writer->path, path, strlen(path) + 1);
    writer->file = file;
    return true;
}

bool is_written_here(file_id file) {
    for (int fd = 0; fd < descriptor_writers.end; fd++) {
        struct writer *writer = writer_at(&descriptor_writers, fd);
        file_id found = writer ? writer->file : 0;
        if (found == (file | LEAVING)) return true;
        /* It may have been closed by a raw system call. */
        if (found == file && (id_of_descriptor(fd) == file || writer->file == (file | LEAVING)))
            return true;
    }
    for (int i = 0; i < mapping_writers.end; i++) {
        struct writer *writer = writer_at(&mapping_writers, i);
        if (writer && (writer->file & ~(file_id)LEAVING) == file) return true;
    }
    return false;
}

bool has_writers(void) {
    for (int fd = 0; fd < descriptor_writers.end; fd++)
        if (writer_at(&descriptor_writers, fd)) return true;
    for (int i = 0; i < mapping_writers.end; i++)
        if (writer_at(&mapping_writers, i)) return true;
    return false;
}

void track_descriptor(int fd, const char *path) {
    if (!owns_writers()) {
        owe_exit();
        return;
    }
    struct writer *writer = table_make(&descriptor_writers, fd, sizeof *writer);
    bool closed_unseen = writer && writer->file && !(writer->file & LEAVING);
    if (!set_writer(writer, id_of_descriptor(fd), path) || closed_unseen) owe_exit();
}

NOINLINE int release_if_last(file_id file, uint32_t flags, const char *path) {
    struct dyad_call call = {.op = DYAD_OP_RELEASE, .flags = flags, .path = path};
    struct dyad_opens opens;
    dyad_note_opens(&call, &opens);
    if (file && is_written_here(file)) return 0;
    end_windows();
    return dyad_stub_call(&stub, &call);
}

void release_unopened(const char *path) { release_if_last(id_of_path(path), DYAD_FLAG_FAILED, path); }

int hold_descriptor(int fd, const char *path) {
    struct dyad_call call = {.op = DYAD_OP_HOLD, .flags = write_flags_of(fd), .path = path};
    int error = dyad_stub_call(&stub, &call);
    /* After an error, the close tries again and reports it. */
    if (error || call.outcome & DYAD_OUTCOME_TRACK) track_descriptor(fd, path);
    return error;
}

static file_id id_if_writable(int fd) {
    struct stat status;
    long flags = SYS(fcntl, fd, F_GETFL);
    if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY) return 0;
    return SYS(fstat, fd, &status) || !S_ISREG(status.st_mode) ? 0 : id_of(&status);
}

static bool hold_if_unseen(int dirfd, const char *name, void *context) {
    (void)dirfd, (void)context;
    char path[DYAD_PATH_MAX];
    int fd = number_in(name);
    file_id file = id_if_writable(fd);
    struct writer *writer = writer_at(&descriptor_writers, fd);
    if (file && !(writer && writer->file == file) && !dyad_fd_path(fd, path) &&
        dyad_stub_roles(&stub, path))
        hold_descriptor(fd, path);
    return false;
}

void hold_unseen_descriptors(void) {
    find_in_directory("/proc/thread-self/fd", hold_if_unseen, NULL);
}

struct named_file {
    file_id file;
    const char *path;
};

static bool hold_if_same(int dirfd, const char *name, void *context) {
    (void)dirfd;
    const struct named_file *named = context;
    int fd = number_in(name);
    if (id_if_writable(fd) == named->file) hold_descriptor(fd, named->path);
    return false;
}

void hold_descriptors_of(const char *path) {
    struct named_file named = {id_of_path(path), path};
    if (named.file) find_in_directory("/proc/thread-self/fd", hold_if_same, &named);
}

static bool recall_path(const struct writer *writer, char path[DYAD_PATH_MAX]) {
    struct text text = text_in(path, DYAD_PATH_MAX);
    text_add(&text, writer->path);
    return id_of_path(path) == (writer->file & ~(file_id)LEAVING);
}

/* Whether the path that the file was opened by is still its only one. */
static bool has_stayed(const struct writer *writer) {
    struct stat status;
    int fd = sys_open_linkless(AT_FDCWD, writer->path, O_PATH | O_CLOEXEC, 0);
    if (fd < 0) return false;
    bool known = !SYS(fstat, fd, &status);
    SYS(close, fd);
    return known && status.st_nlink == 1 && id_of(&status) == (writer->file & ~(file_id)LEAVING);
}

/* /proc follows renames, but is slow, and does not know the name that linkat
 * gave to a file that had none. */
bool locate_descriptor(int fd, const struct writer *writer, char path[DYAD_PATH_MAX]) {
    if (has_stayed(writer)) {
        struct text text = text_in(path, DYAD_PATH_MAX);
        text_add(&text, writer->path);
        return true;
    }
    return !dyad_fd_path(fd, path) || recall_path(writer, path);
}

struct search {
    file_id file;
    char *path;
};

static bool is_mapping_of(int dirfd, const char *name, void *context) {
    struct search *search = context;
    long length = SYS(readlinkat, dirfd, name, search->path, DYAD_PATH_MAX - 1);
    if (length < 0) return false;
    search->path[length] = 0;
    return id_of_path(search->path) == search->file;
}

bool locate_mapping(const struct writer *writer, char path[DYAD_PATH_MAX]) {
    struct search search = {writer->file & ~(file_id)LEAVING, path};
    return recall_path(writer, path) ||
           find_in_directory("/proc/self/map_files", is_mapping_of, &search) ||
           recall_path(writer, path);
}

NOINLINE static int close_writer(int fd, struct writer *writer, int (*closer)(void *),
                                 void *context) {
    char path[DYAD_PATH_MAX];
    struct stat status;
    file_id file = writer->file & ~(file_id)LEAVING, leaving = file | LEAVING;
    if (SYS(fstat, fd, &status) || id_of(&status) != file) {
        if (atomic_compare_exchange_strong(&writer->file, &file, 0)) owe_exit();
        return closer(context);
    }
    bool named = locate_descriptor(fd, writer, path);

    /* The descriptor counts as a writer until the close is done. After that, another
     * thread may reuse its number, so only this very record is cleared. */
    writer->file = leaving;
    int result = closer(context), saved = errno;
    atomic_compare_exchange_strong(&writer->file, &leaving, 0);
    if (is_written_here(file) || !dyad_stub_roles(&stub, path)) return result;

    /* The service holds an empty file back until it hears of the exit. */
    if (!status.st_size && !SYS(newfstatat, AT_FDCWD, path, &status, 0) && !status.st_size)
        owe_exit();
    uint32_t flags = !named ? DYAD_FLAG_FAILED : result < 0 ? DYAD_FLAG_ABANDON : 0;
    int error = release_if_last(file, flags, path);
    errno = saved;
    return error && result >= 0 ? fail(error == ECONNREFUSED ? EIO : error) : result;
}

int close_with(int fd, int (*closer)(void *), void *context) {
    forget_descriptor(fd);
    struct writer *writer = writer_at(&descriptor_writers, fd);
    return writer && owns_writers() ? close_writer(fd, writer, closer, context) : closer(context);
}
