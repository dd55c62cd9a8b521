/* api CASE: exercises the C interface. The consumer's cases read what "produce" writes. */
#define _GNU_SOURCE
#include <dyad/client/dyad_client.h>
#include <dyad/common/dyad_envs.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "check.h"

enum { FILES = 10, SIZE = 300001, THREADS = 4 };

static const char *producer, *consumer;

static const char *path_of(const char *directory, int file)
{
    static __thread char path[4096];
    snprintf(path, sizeof path, "%s/f%d", directory, file);
    return path;
}

static unsigned char byte_at(int file, size_t offset)
{
    return (unsigned char)(offset % 251 + offset / 251 + file);
}

static bool right_bytes(int file, size_t offset, const unsigned char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (bytes[i] != byte_at(file, offset + i))
            return false;
    return true;
}

static void check_copy(int file)
{
    static __thread unsigned char bytes[SIZE + 1];
    FILE *stream = fopen(path_of(consumer, file), "r");
    CHECK(stream && fread(bytes, 1, sizeof bytes, stream) == SIZE && right_bytes(file, 0, bytes, SIZE));
    fclose(stream);
}

static dyad_ctx_t *start(void)
{
    CHECK(dyad_init_env(DYAD_COMM_RECV, NULL) == DYAD_RC_OK);
    return dyad_ctx_get();
}

static dyad_rc_t init_with(bool reinit, const char *produced, const char *consumed, const char *mode)
{
    return dyad_init(false, false, false, reinit, false, true, 3, 1024, 1, NULL, produced, consumed,
                     true, mode, DYAD_COMM_SEND, NULL);
}

static void produce(void)
{
    dyad_ctx_t *ctx = start();
    for (int file = 0; file < FILES; file++) {
        FILE *stream = fopen(path_of(producer, file), "w");
        CHECK(stream);
        for (size_t offset = 0; offset < SIZE; offset++)
            putc(byte_at(file, offset), stream);
        CHECK(fclose(stream) == 0);
        CHECK(dyad_produce(ctx, path_of(producer, file)) == DYAD_RC_OK);
    }
}

static void consume(void)
{
    dyad_ctx_t *ctx = start();
    for (int file = 0; file < FILES; file++) {
        CHECK(dyad_consume(ctx, path_of(consumer, file)) == DYAD_RC_OK);
        check_copy(file);
    }
}

static void metadata(void)
{
    dyad_ctx_t *ctx = start();
    dyad_metadata_t *found = NULL;
    CHECK(dyad_get_metadata(ctx, path_of(consumer, 99), false, &found) == DYAD_RC_BADMETADATA);
    CHECK(errno == ENOENT && !found);
    CHECK(dyad_get_metadata(ctx, "/etc/passwd", true, &found) == DYAD_RC_UNTRACKED);
    CHECK(dyad_consume_w_metadata(ctx, path_of(consumer, 99), NULL) == DYAD_RC_OK);
    CHECK(dyad_get_metadata(ctx, path_of(consumer, 1), true, &found) == DYAD_RC_OK);
    CHECK(strcmp(found->fpath, "f1") == 0);
    CHECK(found->owner_rank == (getenv("FLUX_URI") ? 0 : UINT32_MAX));
    CHECK(access(path_of(consumer, 1), F_OK) != 0);
    CHECK(dyad_consume_w_metadata(ctx, path_of(consumer, 1), found) == DYAD_RC_OK);
    check_copy(1);
    CHECK(dyad_free_metadata(&found) == DYAD_RC_OK && !found);
    CHECK(dyad_free_metadata(&found) == DYAD_RC_OK && dyad_free_metadata(NULL) == DYAD_RC_OK);
}

/* Moves exactly 1000 + 11 bytes, which the test checks. */
static void ranges(void)
{
    dyad_ctx_t *ctx = start();
    const char *path = path_of(consumer, 2);
    unsigned char bytes[1000];
    size_t count;
    dyad_file_info_t info;
    CHECK(dyad_stat(ctx, path, true, &info) == DYAD_RC_OK && info.size == SIZE && S_ISREG(info.mode));
    CHECK(dyad_read_range(ctx, path, info.version, 12345, bytes, sizeof bytes, &count) == DYAD_RC_OK);
    CHECK(count == sizeof bytes && right_bytes(2, 12345, bytes, count));
    CHECK(dyad_read_range(ctx, path, 0, SIZE - 11, bytes, sizeof bytes, &count) == DYAD_RC_OK);
    CHECK(count == 11 && right_bytes(2, SIZE - 11, bytes, count));
    CHECK(dyad_read_range(ctx, path, 0, INT64_MAX, bytes, sizeof bytes, &count) == DYAD_RC_OK && !count);
    CHECK(dyad_read_range(ctx, path, 0, 0, NULL, 0, &count) == DYAD_RC_OK && !count);
    CHECK(dyad_read_range(ctx, path, info.version + 1, 0, bytes, 1, &count) == DYAD_RC_BADFETCH);
    CHECK(errno == ESTALE && access(path, F_OK) != 0);
}

static void prefetch(void)
{
    CHECK(init_with(false, NULL, consumer, NULL) == DYAD_RC_OK);
    const char *names[] = {"f3", "absent", "f4"};
    CHECK(dyad_prefetch(dyad_ctx_get(), names, 3, true) == DYAD_RC_OK);
    check_copy(3);
    check_copy(4);
}

static void check_no_context(dyad_ctx_t *ctx)
{
    const char *path = path_of(consumer, 0);
    dyad_metadata_t *found = NULL, made = {NULL, 0};
    dyad_access_t *access;
    dyad_file_info_t info;
    size_t count;
    CHECK(dyad_produce(ctx, path) == DYAD_RC_NOCTX && errno == EINVAL && *dyad_error_text());
    CHECK(dyad_consume(ctx, path) == DYAD_RC_NOCTX);
    CHECK(dyad_get_metadata(ctx, path, false, &found) == DYAD_RC_NOCTX);
    CHECK(dyad_consume_w_metadata(ctx, path, &made) == DYAD_RC_NOCTX);
    CHECK(dyad_stat(ctx, path, false, &info) == DYAD_RC_NOCTX);
    CHECK(dyad_read_range(ctx, path, 0, 0, &info, 1, &count) == DYAD_RC_NOCTX);
    CHECK(dyad_prefetch(ctx, &path, 1, false) == DYAD_RC_NOCTX);
    CHECK(dyad_access_begin(ctx, path, O_RDONLY, &access) == DYAD_RC_NOCTX && !access);
    CHECK(dyad_set_prod_path(producer) == DYAD_RC_NOCTX && dyad_set_cons_path(NULL) == DYAD_RC_NOCTX);
    CHECK(dyad_set_and_init_dtl_mode("tcp", DYAD_COMM_RECV) == DYAD_RC_NOCTX);
    CHECK(dyad_clear() == DYAD_RC_OK && dyad_finalize() == DYAD_RC_OK && !dyad_ctx_get());
}

static void bad_input(void)
{
    check_no_context(NULL);
    check_no_context((dyad_ctx_t *)&dyad_ctx_default);
    dyad_ctx_t *ctx = start();
    const char *path = path_of(consumer, 0), *none = NULL, *outside = "/etc/passwd";
    dyad_metadata_t *found = NULL;
    dyad_access_t *access;
    dyad_file_info_t info;
    size_t count;
    CHECK(dyad_produce(ctx, NULL) == DYAD_RC_BADBUF && dyad_consume(ctx, NULL) == DYAD_RC_BADBUF);
    CHECK(dyad_get_metadata(ctx, NULL, false, &found) == DYAD_RC_BADBUF);
    CHECK(dyad_get_metadata(ctx, path, false, NULL) == DYAD_RC_BADBUF);
    CHECK(dyad_get_metadata(ctx, "", false, &found) == DYAD_RC_BADFIO);
    CHECK(dyad_stat(ctx, NULL, false, &info) == DYAD_RC_BADBUF);
    CHECK(dyad_stat(ctx, path, false, NULL) == DYAD_RC_BADBUF);
    CHECK(dyad_read_range(ctx, NULL, 0, 0, &info, 1, &count) == DYAD_RC_BADBUF);
    CHECK(dyad_read_range(ctx, path, 0, 0, NULL, 1, &count) == DYAD_RC_BADBUF);
    CHECK(dyad_read_range(ctx, path, 0, 0, &info, 1, NULL) == DYAD_RC_BADBUF);
    CHECK(dyad_read_range(ctx, path, 0, -1, &info, 1, &count) == DYAD_RC_BADBUF && errno == EINVAL);
    CHECK(dyad_prefetch(ctx, NULL, 1, false) == DYAD_RC_BADBUF);
    CHECK(dyad_prefetch(ctx, &none, 1, false) == DYAD_RC_BADBUF);
    CHECK(dyad_prefetch(ctx, NULL, 0, false) == DYAD_RC_OK);
    CHECK(dyad_access_begin(ctx, NULL, O_RDONLY, &access) == DYAD_RC_BADBUF);
    CHECK(dyad_access_begin(ctx, path, O_RDONLY, NULL) == DYAD_RC_BADBUF);
    CHECK(dyad_access_end(NULL, DYAD_ACCESS_DONE) == DYAD_RC_OK && !*dyad_access_path(NULL));

    CHECK(dyad_produce(ctx, outside) == DYAD_RC_OK && dyad_consume(ctx, outside) == DYAD_RC_OK);
    CHECK(dyad_stat(ctx, outside, false, &info) == DYAD_RC_UNTRACKED);
    CHECK(dyad_read_range(ctx, outside, 0, 0, &info, 1, &count) == DYAD_RC_UNTRACKED);
    CHECK(dyad_prefetch(ctx, &outside, 1, false) == DYAD_RC_UNTRACKED);
    CHECK(strstr(dyad_error_text(), outside));
    CHECK(dyad_produce(ctx, path_of(producer, 99)) == DYAD_RC_BADFIO && errno == ENOENT);
    static char endless[20000];
    memset(endless, 'x', sizeof endless - 1);
    CHECK(dyad_consume(ctx, endless) == DYAD_RC_BADFIO && errno == ENAMETOOLONG);
    CHECK(dyad_set_cons_path(endless) == DYAD_RC_BADMANAGEDPATH);

    dyad_ctx_fini();
    check_no_context(ctx);
}

static void settings(void)
{
    CHECK(init_with(false, producer, NULL, "pigeon") == DYAD_RC_NOCTX && !dyad_ctx_get());
    CHECK(strstr(dyad_error_text(), "pigeon"));
    CHECK(init_with(false, producer, NULL, " Tcp\r") == DYAD_RC_OK);
    dyad_ctx_t *ctx = dyad_ctx_get();
    CHECK(dyad_consume(ctx, "f5") == DYAD_RC_BADMANAGEDPATH);
    CHECK(init_with(false, NULL, consumer, NULL) == DYAD_RC_OK);
    CHECK(dyad_consume(ctx, "f5") == DYAD_RC_BADMANAGEDPATH);
    CHECK(init_with(true, NULL, consumer, NULL) == DYAD_RC_OK);
    CHECK(dyad_consume(ctx, "f5") == DYAD_RC_OK && dyad_produce(ctx, "f5") == DYAD_RC_BADMANAGEDPATH);
    check_copy(5);

    CHECK(dyad_set_and_init_dtl_mode("pigeon", DYAD_COMM_RECV) == DYAD_RC_BADDTLMODE);
    CHECK(dyad_set_and_init_dtl_mode(NULL, DYAD_COMM_RECV) == DYAD_RC_BADDTLMODE);
    CHECK(dyad_set_and_init_dtl_mode("TCP", DYAD_COMM_RECV) == DYAD_RC_OK);
    CHECK(dyad_set_cons_path("") == DYAD_RC_BADMANAGEDPATH);
    CHECK(dyad_set_cons_path("elsewhere") == DYAD_RC_OK && dyad_consume(ctx, "f6") == DYAD_RC_OK);
    CHECK(access("elsewhere/f6", F_OK) == 0);
    CHECK(dyad_clear() == DYAD_RC_OK && dyad_ctx_get() == ctx && dyad_consume(ctx, "f6") == DYAD_RC_NOCTX);

    setenv("DYAD_TIMEOUT", "0.05", 1);
    dyad_ctx_init(DYAD_COMM_RECV, NULL);
    CHECK(dyad_consume(ctx, path_of(consumer, 99)) == DYAD_RC_NOTFOUND && errno == ETIMEDOUT);
}

static void read_some(dyad_ctx_t *ctx, int seed)
{
    unsigned char bytes[500];
    size_t count, offset = (size_t)seed * 7919 % (SIZE - sizeof bytes);
    const char *path = path_of(consumer, seed % FILES);
    CHECK(dyad_read_range(ctx, path, 0, (int64_t)offset, bytes, sizeof bytes, &count) == DYAD_RC_OK);
    CHECK(count == sizeof bytes && right_bytes(seed % FILES, offset, bytes, count));
}

static void *use_both_contexts(void *shared)
{
    for (int i = 0; i < 300; i++) {
        read_some(shared, i);
        read_some(start(), i + 1);
        CHECK(dyad_finalize() == DYAD_RC_OK); /* this thread's alone */
    }
    return NULL;
}

static void threads_and_forks(void)
{
    dyad_ctx_t *ctx = start();
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, use_both_contexts, ctx) == 0);
    for (int i = 0, status; i < 40; i++) {
        pid_t child = fork();
        if (child == 0) {
            read_some(ctx, i);
            CHECK(dyad_consume(ctx, path_of(consumer, i % FILES)) == DYAD_RC_OK);
            _exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    consume();
}

static void no_service(void)
{
    dyad_ctx_t *ctx = start();
    CHECK(dyad_consume(ctx, "/etc/passwd") == DYAD_RC_OK);
    CHECK(dyad_consume(ctx, path_of(consumer, 0)) == DYAD_RC_FLUXFAIL && errno == ECONNREFUSED);
}

#define CASE(function) {#function, function}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(produce),   CASE(consume),  CASE(metadata),          CASE(ranges),    CASE(prefetch),
                 CASE(bad_input), CASE(settings), CASE(threads_and_forks), CASE(no_service)};
    producer = getenv(DYAD_PATH_PRODUCER_ENV);
    consumer = getenv(DYAD_PATH_CONSUMER_ENV);
    for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            return dyad_finalize();
        }
    }
    return 2;
}
