/* Ranged reads that any kind of memory must pass. The includer defines the four functions. */
#include <dyad/client/dyad_client.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "../../../internal/device/pipeline.h"
#include "../../bindings/testdata/check.h"

static char *allocate(size_t size);
static void set_bytes(char *memory, int value, size_t size);
static void get_bytes(char *to, const char *memory, size_t size);
static dyad_rc_t read_range(uint64_t version, int64_t offset, char *memory, size_t length, size_t *count);

enum { PIECE = DYAD_PIPELINE_BUFFER_SIZE, POOL = DYAD_PIPELINE_BUFFERS * PIECE, MARGIN = 64, UNTOUCHED = 0xa5 };

static dyad_ctx_t *ctx;
static const char *path; /* on this node */
static const char *original; /* the owner's bytes */
static size_t file_size;

static void map_original(const char *owners_path)
{
    struct stat status;
    int fd = open(owners_path, O_RDONLY);
    CHECK(fd >= 0 && fstat(fd, &status) == 0);
    file_size = (size_t)status.st_size;
    CHECK((original = mmap(NULL, file_size, PROT_READ, MAP_SHARED, fd, 0)) != MAP_FAILED);
    close(fd);
}

/* The arguments are CASE, PATH and the owner's path. */
static void start(int argc, char **argv)
{
    CHECK(argc == 4 && dyad_init_env(DYAD_COMM_RECV, NULL) == DYAD_RC_OK);
    ctx = dyad_ctx_get();
    path = argv[2];
    map_original(argv[3]);
}

#define CASE(name)                   \
    if (strcmp(argv[1], #name) == 0) \
    return name(), 0

static void check_holds(const char *memory, size_t offset, size_t length)
{
    char *copy = malloc(length + 1);
    get_bytes(copy, memory, length);
    CHECK(memcmp(copy, original + offset, length) == 0);
    free(copy);
}

/* Reads to memory + lead, and checks the bytes there and on both sides. */
static void check_range(char *memory, size_t lead, size_t offset, size_t length)
{
    size_t total = lead + length + MARGIN, count;
    size_t inside = offset < file_size ? file_size - offset : 0, expected = length < inside ? length : inside;
    set_bytes(memory, UNTOUCHED, total);
    CHECK(read_range(0, (int64_t)offset, memory + lead, length, &count) == DYAD_RC_OK && count == expected);

    char *copy = malloc(total);
    get_bytes(copy, memory, total);
    CHECK(!count || memcmp(copy + lead, original + offset, count) == 0);
    for (size_t at = 0; at < lead; at++)
        CHECK(copy[at] == (char)UNTOUCHED);
    for (size_t at = lead + count; at < total; at++)
        CHECK(copy[at] == (char)UNTOUCHED);
    free(copy);
}

/* Lengths on both sides of each buffer's end, until the first buffer is used again. */
static void boundaries(void)
{
    char *memory = allocate(file_size + 3 * MARGIN);
    unsigned seed = 1;
    for (size_t edge = 0; edge <= POOL + PIECE; edge += PIECE)
        for (size_t length = edge ? edge - 1 : 0; length <= edge + 1; length++)
            check_range(memory, rand_r(&seed) % MARGIN, rand_r(&seed) % (file_size - length), length);
    check_range(memory, 0, 0, file_size);
    check_range(memory, 1, 0, file_size + 1);
    check_range(memory, 3, file_size - PIECE - 1, 2 * PIECE);
    check_range(memory, 0, file_size, 10);
    check_range(memory, 0, file_size + 1, 10);
}

enum { LONGEST = 5 * PIECE };

static void *read_at_random(void *memory)
{
    static _Atomic unsigned callers;
    unsigned seed = ++callers;
    for (int i = 0; i < 12; i++)
        check_range(memory, rand_r(&seed) % MARGIN, rand_r(&seed) % file_size, rand_r(&seed) % (i % 2 ? LONGEST : 5000));
    return NULL;
}

static void concurrent_callers(void)
{
    pthread_t threads[2 * DYAD_PIPELINE_BUFFERS];
    for (size_t i = 0; i < sizeof threads / sizeof *threads; i++)
        CHECK(pthread_create(&threads[i], NULL, read_at_random, allocate(LONGEST + 2 * MARGIN)) == 0);
    for (size_t i = 0; i < sizeof threads / sizeof *threads; i++)
        pthread_join(threads[i], NULL);
}

static void versions(void)
{
    char *memory = allocate(100);
    dyad_file_info_t info;
    size_t count;
    CHECK(dyad_stat(ctx, path, true, &info) == DYAD_RC_OK);
    CHECK(read_range(info.version + 1, 0, memory, 100, &count) == DYAD_RC_BADFETCH && errno == ESTALE && !count);
    CHECK(read_range(info.version, 7, memory, 100, &count) == DYAD_RC_OK && count == 100);
    check_holds(memory, 7, 100);
}
