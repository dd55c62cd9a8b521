/* Prints the file in $SETTINGS, which its own malloc opens while starting. The
 * allocator cannot be entered twice, as one that holds its lock cannot. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static char *heap, text[64];
static int inside;

static void start_heap(void) {
    struct stat status;
    heap = mmap(NULL, 64 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    close(open("/proc/self/maps", O_RDONLY));
    int fd = open(getenv("SETTINGS"), O_RDONLY);
    if (read(fd, text, sizeof text - 1) < 0 || close(fd) || stat(getenv("SETTINGS"), &status)) abort();
}

void *malloc(size_t size) {
    if (inside++) abort();
    if (!heap) start_heap();
    char *block = heap;
    heap += (size + 31) / 16 * 16;
    inside--;
    return block;
}

void *calloc(size_t count, size_t size) {
    void *(*volatile allocate)(size_t) = malloc; /* or the compiler makes this a calloc */
    return allocate(count * size);
}

void *realloc(void *old, size_t size) {
    void *block = malloc(size);
    return old ? memmove(block, old, size) : block;
}

void free(void *block) { (void)block; }

int main(void) {
    puts("started");
    return puts(text) < 0;
}
