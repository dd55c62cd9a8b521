/* host CASE PATH ORIGINAL: the library's reads through a pipeline into host memory. */
#include "../../../bindings/c/library.h"
#include "host_target.h"
#include "ranges.h"

static char *allocate(size_t size)
{
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static void set_bytes(char *memory, int value, size_t size) { memset(memory, value, size); }
static void get_bytes(char *to, const char *memory, size_t size) { memcpy(to, memory, size); }

static dyad_rc_t read_range(uint64_t version, int64_t offset, char *memory, size_t length, size_t *count)
{
    struct dyad_request request = {
        .call = {.op = DYAD_OP_READ, .a = offset, .b = (int64_t)length, .version = version,
                 .into = memory, .into_capacity = length},
        .roles = DYAD_ROLE_ANY};
    dyad_rc_t rc = dyad_request_through(ctx, &request, path, &host.pipeline);
    *count = rc == DYAD_RC_OK ? (size_t)request.call.value : 0;
    return rc;
}

static void check_fails(char *memory, const char *cause)
{
    size_t count;
    CHECK(read_range(0, 0, memory, file_size, &count) == DYAD_RC_SYSFAIL && errno == EIO);
    CHECK(strstr(dyad_error_text(), path) && strstr(dyad_error_text(), cause));
    LOCKED(CHECK(host.finished == host.started); host.refuse_at = host.break_at = -1; host.broken = false);
}

static void failure_in_mid_copy(void)
{
    char *memory = allocate(file_size + MARGIN);
    LOCKED(host.refuse_at = host.started + BUFFERS + 2);
    check_fails(memory, "refused");
    LOCKED(host.break_at = host.started + 2);
    check_fails(memory, "lost");
    /* The service has answered with success by the time that the last copy fails. */
    LOCKED(host.break_at = host.started + (long)((file_size - 1) / BUFFER));
    check_fails(memory, "lost");
    check_range(memory, 0, 0, file_size);
}

static void *resume_at_end_of_input(void *unused)
{
    LOCKED(WAIT_UNTIL(host.started == BUFFERS && host.blocked));
    puts("stalled");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    LOCKED(host.paused = false);
    return unused;
}

static const char *owners_path;

/* Stalls in the middle of a read while the test changes things. It must end with what the owner has then. */
static void stalled(void)
{
    pthread_t thread;
    size_t count;
    char *memory = allocate(file_size);
    LOCKED(host.paused = true);
    CHECK(pthread_create(&thread, NULL, resume_at_end_of_input, NULL) == 0);
    CHECK(read_range(0, 0, memory, file_size, &count) == DYAD_RC_OK);
    pthread_join(thread, NULL);
    map_original(owners_path);
    CHECK(count == file_size);
    check_holds(memory, 0, count);
}

/* This process has loaded no driver, whatever the machine has. */
static void no_driver(void)
{
    char *memory = allocate(8192), plain[3] = "ab";
    size_t count = 1;
    CHECK(dyad_read_range_cuda(ctx, path, 0, 0, memory, 10, NULL, &count) == DYAD_RC_SYSFAIL && errno == ENODEV && !count);
    CHECK(strstr(dyad_error_text(), "libcuda.so.1"));
    CHECK(dyad_read_range_cuda(ctx, path, 0, 0, NULL, 10, NULL, &count) == DYAD_RC_BADBUF && errno == EINVAL);
    CHECK(dyad_read_range_cuda(ctx, path, 0, 0, NULL, 0, NULL, &count) == DYAD_RC_OK && !count);

    CHECK(mprotect(memory, 4096, PROT_NONE) == 0 && mprotect(memory + 4096, 4096, PROT_READ) == 0);
    for (size_t at = 0; at < 8192; at += 2047)
        CHECK(dyad_read_range(ctx, path, 0, 0, memory + at, 1, &count) == DYAD_RC_BADBUF && errno == EFAULT);
    /* Telling host memory from a device's changes nothing in it. */
    CHECK(dyad_read_range(ctx, path, 0, (int64_t)file_size, plain + 1, 1, &count) == DYAD_RC_OK && !count);
    CHECK(strcmp(plain, "ab") == 0);
}

int main(int argc, char **argv)
{
    start(argc, argv);
    owners_path = argv[3];
    start_host_target();
    CASE(boundaries);
    CASE(concurrent_callers);
    CASE(versions);
    CASE(failure_in_mid_copy);
    CASE(stalled);
    CASE(no_driver);
    return 2;
}
