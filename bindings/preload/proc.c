/* Reads directories of /proc without the heap. */
#include <dirent.h>

#include "writers.h"

bool find_in_directory(const char *path, bool (*visit)(int dirfd, const char *name, void *),
                       void *context) {
    int dirfd = (int)SYS(openat, AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dirfd < 0) return false;
    _Alignas(struct dirent) char records[1024];
    bool found = false;
    for (long size; !found && (size = SYS(getdents64, dirfd, records, sizeof records)) > 0;) {
        for (char *record = records; !found && record < records + size;) {
            const char *name = record + offsetof(struct dirent, d_name);
            unsigned short length;
            memcpy(&length, record + offsetof(struct dirent, d_reclen), sizeof length);
            found = name[0] != '.' && visit(dirfd, name, context);
            record += length;
        }
    }
    SYS(close, dirfd);
    return found;
}
