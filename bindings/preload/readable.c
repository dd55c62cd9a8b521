/* Tells whether a program's path can be read. One that cannot goes to libc
 * untouched, where the kernel answers EFAULT. */
#include <link.h>
#include <linux/futex.h>
#include <sys/auxv.h>

#include "preload.h"

/* The kernel maps nothing else this near to the top of the first thread's stack. */
enum { SMALLEST_PAGE = 4096, STACK_REACH = 64 << 20, MAX_SEGMENTS = 8 };

/* Most paths lie in the stack, the heap or the program's image, and need no system call. */
static _Atomic bool knows_memory;
static uintptr_t stack_top, heap_start;
static struct {
    uintptr_t start, end;
} segments[MAX_SEGMENTS];

static int note_segments(struct dl_phdr_info *program, size_t size, void *unused) {
    (void)size, (void)unused;
    for (int i = 0, count = 0; i < program->dlpi_phnum && count < MAX_SEGMENTS; i++) {
        const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_R)) continue;
        segments[count].start = program->dlpi_addr + segment->p_vaddr;
        segments[count].end = segments[count].start + segment->p_memsz;
        count++;
    }
    return 1;
}

void start_readable(void) {
    stack_top = getauxval(AT_EXECFN);
    heap_start = (uintptr_t)sbrk(0);
    dl_iterate_phdr(note_segments, NULL);
    knows_memory = true;
}

/* The end of the memory around an address that is known to be readable, or 0. */
static uintptr_t known_end(uintptr_t address) {
    if (!knows_memory) return 0;
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
    if (frame <= address && address < stack_top && stack_top - frame < STACK_REACH) return stack_top;
    for (int i = 0; i < MAX_SEGMENTS && segments[i].end; i++)
        if (segments[i].start <= address && address < segments[i].end) return segments[i].end;
    uintptr_t heap_end = (uintptr_t)sbrk(0);
    return heap_start <= address && address < heap_end ? heap_end : 0;
}

bool is_in_known_memory(const void *address) { return known_end((uintptr_t)address); }

void doubt_memory(const void *address) {
    if (is_in_known_memory(address)) knows_memory = false;
}

/* This reads one word and wakes nobody. Unlike a call that is wrong on purpose, it
 * draws no warning from Valgrind. */
static bool is_mapped(uintptr_t address) {
    uintptr_t word = address & ~(uintptr_t)3;
    return SYS(futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, word, 0) != -EFAULT;
}

bool is_readable(const char *path) {
    uintptr_t at = (uintptr_t)path, limit = at + DYAD_PATH_MAX;
    if (!path || limit < at) return false;
    while (at < limit) {
        uintptr_t end = known_end(at);
        if (!end && !is_mapped(at)) return false;
        if (!end) end = (at | (SMALLEST_PAGE - 1)) + 1;
        if (end > limit) end = limit;
        if (strnlen((const char *)at, end - at) < end - at) return true;
        at = end;
    }
    return false;
}
