/* Reading directories. A managed one's stream is libc's own, so that dirfd and
 * the like work, but its entries come from a listing. */
#include "window.h"
#include "writers.h"

struct reading {
    DIR *stream; /* NULL for getdents64 */
    file_id directory; /* for getdents64; 0 if there is no listing */
    bool rewound;
    struct listing listing;
};

static struct table readings;

static struct reading *reading_of(DIR *stream) {
    if (!readings.end || !stream) return NULL;
    struct reading *reading = table_find(&readings, dirfd(stream), sizeof *reading);
    return reading && reading->stream == stream ? reading : NULL;
}

void steady_directory(int fd, struct stat *status) {
    struct reading *reading = table_find(&readings, fd, sizeof *reading);
    if (!reading || !reading->stream || reading->rewound) return;
    const struct stat *then = &reading->listing.directory;
    if (id_of(then) != id_of(status)) return;
    status->st_mtim = then->st_mtim;
    status->st_ctim = then->st_ctim;
    status->st_size = then->st_size;
}

static void end_reading(struct reading *reading) {
    free_listing(&reading->listing);
    *reading = (struct reading){0};
}

/* Sets *reading to NULL if the directory is not managed. */
NOINLINE static int begin_reading(int fd, struct reading **reading) {
    char path[DYAD_PATH_MAX];
    *reading = NULL;
    if (dyad_fd_path(fd, path) || !dyad_stub_roles(&stub, path)) return 0;
    struct reading *fresh = table_make(&readings, fd, sizeof *fresh);
    int error = fresh ? load_listing(&fresh->listing, fd, path) : ENOMEM;
    if (!error) *reading = fresh;
    return error;
}

static DIR *stream_of_directory(int fd) {
    struct reading *reading = NULL;
    struct stat status;
    bool is_directory = !SYS(fstat, fd, &status) && S_ISDIR(status.st_mode);
    int error = is_directory && !seems_outside(fd, ".") ? begin_reading(fd, &reading) : 0;
    if (error) return fail(error), NULL;
    DIR *stream = NEXT(fdopendir)(fd);
    if (reading && !stream) end_reading(reading);
    else if (reading) *reading = (struct reading){.stream = stream, .listing = reading->listing};
    return stream;
}

EXPORT DIR *fdopendir(int fd) { return is_active() ? stream_of_directory(fd) : NEXT(fdopendir)(fd); }

/* Unlike an open with O_DIRECTORY, a listing may wait for its directory. */
DIR *open_directory_at(int dirfd, const char *path) {
    struct stat status;
    int flags = O_RDONLY | O_DIRECTORY | O_NONBLOCK | O_CLOEXEC, saved = errno;
    int fd = open_at(dirfd, path, flags, 0);
    if (fd < 0 && errno == ENOENT && !stat_at(dirfd, path, &status, 0))
        fd = open_at(dirfd, path, flags, 0);
    if (fd < 0) return NULL;
    errno = saved;
    DIR *stream = stream_of_directory(fd);
    if (!stream) close_descriptor(fd);
    return stream;
}

EXPORT DIR *opendir(const char *path) {
    return is_outside(AT_FDCWD, path) ? NEXT(opendir)(path) : open_directory_at(AT_FDCWD, path);
}

struct dirent *read_directory(DIR *stream) {
    struct reading *reading = reading_of(stream), *again;
    if (!reading) return NEXT(readdir)(stream);
    if (reading->rewound) {
        int error = begin_reading(dirfd(stream), &again);
        if (error) return fail(error), NULL;
        reading->rewound = false;
        if (!again) {
            end_reading(reading);
            return NEXT(readdir)(stream);
        }
    }
    struct dirent *entry = peek_entry(&reading->listing);
    if (!entry) return NULL;
    move_window(dirfd(stream), &reading->listing);
    reading->listing.position += entry->d_reclen;
    return entry;
}

EXPORT struct dirent *readdir(DIR *stream) { return read_directory(stream); }
ALIAS(readdir64, readdir);

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
EXPORT int readdir_r(DIR *stream, struct dirent *entry, struct dirent **result) {
    if (!reading_of(stream)) return NEXT(readdir_r)(stream, entry, result);
    int saved = errno;
    errno = 0;
    struct dirent *next = read_directory(stream);
    int error = errno;
    errno = saved;
    size_t size = next ? offsetof(struct dirent, d_name) + strlen(next->d_name) + 1 : 0;
    *result = next ? memcpy(entry, next, size) : NULL;
    return error;
}
ALIAS(readdir64_r, readdir_r);
#pragma GCC diagnostic pop

EXPORT void rewinddir(DIR *stream) {
    struct reading *reading = reading_of(stream);
    if (reading) {
        reading->rewound = true;
        reading->listing.position = 0;
    }
    NEXT(rewinddir)(stream);
}

EXPORT long telldir(DIR *stream) {
    struct reading *reading = reading_of(stream);
    return reading ? (long)reading->listing.position : NEXT(telldir)(stream);
}

EXPORT void seekdir(DIR *stream, long position) {
    struct reading *reading = reading_of(stream);
    if (!reading) return NEXT(seekdir)(stream, position);
    struct listing *listing = &reading->listing;
    listing->position = 0;
    for (struct dirent *entry; listing->position < (size_t)position && (entry = peek_entry(listing));)
        listing->position += entry->d_reclen;
}

int close_directory(DIR *stream) {
    struct reading *reading = reading_of(stream);
    if (reading) {
        close_window(dirfd(stream));
        end_reading(reading);
    }
    if (stream) forget_descriptor(dirfd(stream));
    return NEXT(closedir)(stream);
}

EXPORT int closedir(DIR *stream) { return close_directory(stream); }

/* Loading a listing leaves the descriptor at its end, so one that is at its
 * start is new or was rewound. */
static ssize_t read_records(int fd, void *records, size_t size) {
    struct reading *reading = table_find(&readings, fd, sizeof *reading);
    if (is_active() && SYS(lseek, fd, 0, SEEK_CUR) == 0) {
        if (reading && !reading->stream) end_reading(reading);
        struct stat status;
        reading = NULL;
        if (!SYS(fstat, fd, &status) && S_ISDIR(status.st_mode)) {
            int error = begin_reading(fd, &reading);
            if (error) return fail(error);
            if (reading) reading->directory = id_of(&status);
        }
    }
    if (!reading || !reading->directory || reading->directory != id_of_descriptor(fd))
        return from_kernel(SYS(getdents64, fd, records, size));

    size_t filled = 0;
    struct dirent *entry;
    while ((entry = peek_entry(&reading->listing)) && filled + entry->d_reclen <= size) {
        memcpy((char *)records + filled, entry, entry->d_reclen);
        filled += entry->d_reclen;
        reading->listing.position += entry->d_reclen;
    }
    if (!entry) free_listing(&reading->listing);
    return entry && !filled ? fail(EINVAL) : (ssize_t)filled;
}

EXPORT ssize_t getdents64(int fd, void *records, size_t size) { return read_records(fd, records, size); }

EXPORT ssize_t getdirentries(int fd, char *records, size_t size, off_t *base) {
    *base = SYS(lseek, fd, 0, SEEK_CUR);
    return read_records(fd, records, size);
}
ALIAS(getdirentries64, getdirentries);
