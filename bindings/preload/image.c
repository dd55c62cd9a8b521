/* Tells from a program's file whether this library would see it exit. */
#include "image.h"

#include <elf.h>

#include "../stub/internal.h"

enum { HEAD = 256, MAX_SEGMENTS = 64, MAX_INTERPRETERS = 4 };

/* Reads the start of a segment, ends it with NUL, and returns its length. */
static size_t read_segment(int fd, const Elf64_Phdr *segment, char bytes[HEAD + 1]) {
    long length = SYS(pread64, fd, bytes, segment->p_filesz < HEAD ? segment->p_filesz : HEAD,
                      segment->p_offset);
    if (length < 0) length = 0;
    bytes[length] = 0;
    return (size_t)length;
}

/* Go's runtime exits with a system call of its own, whatever it has loaded. */
static bool elf_exits_unseen(int fd, const Elf64_Ehdr *header) {
    static const char go_note[] = {4, 0, 0, 0, 'G', 'o', 0, 0};
    if (header->e_ident[EI_CLASS] != ELFCLASS64) return true;
    bool has_glibc_loader = false;
    for (size_t i = 0; i < header->e_phnum && i < MAX_SEGMENTS; i++) {
        Elf64_Phdr segment = {0};
        char bytes[HEAD + 1];
        SYS(pread64, fd, &segment, sizeof segment, header->e_phoff + i * sizeof segment);
        if (segment.p_type != PT_INTERP && segment.p_type != PT_NOTE) continue;
        size_t length = read_segment(fd, &segment, bytes);
        if (segment.p_type == PT_INTERP) has_glibc_loader = !strstr(bytes, "musl");
        else if (memmem(bytes, length, go_note, sizeof go_note)) return true;
    }
    return !has_glibc_loader;
}

static bool examine(const char *path, int depth) {
    struct stat status;
    if (SYS(newfstatat, AT_FDCWD, path, &status, 0) || !S_ISREG(status.st_mode)) return false;
    if (status.st_mode & (S_ISUID | S_ISGID)) return true;
    int fd = (int)SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return true;
    union {
        Elf64_Ehdr elf;
        char text[HEAD + 1];
    } head = {.text = ""};
    SYS(pread64, fd, &head, HEAD, 0);
    bool unseen = starts_with(head.text, ELFMAG) && elf_exits_unseen(fd, &head.elf);
    SYS(close, fd);
    if (!starts_with(head.text, "#!") || depth == MAX_INTERPRETERS) return unseen;

    char *interpreter = head.text + 2 + strspn(head.text + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = 0;
    return examine(interpreter, depth + 1);
}

bool exits_unseen(const char *path) { return examine(path, 0); }
