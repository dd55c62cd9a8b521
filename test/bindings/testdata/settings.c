/* Prints what the C stub makes of its environment, a line each: the socket's
 * directory, the two managed directories, DYAD_IMMUTABLE, and DYAD_TIMEOUT in ms. */
#include <stdio.h>

#include "../../../bindings/stub/internal.h"

int main(void)
{
    static struct dyad_stub stub;
    char directory[DYAD_PATH_MAX];
    if (dyad_stub_init(&stub, (const char *const *)environ, NULL))
        return 3;
    dyad_state_directory(&stub, directory);
    printf("%s\n%s\n%s\n%s\n%lld\n", directory, stub.producer.path, stub.consumer.path,
           dyad_stub_switch(&stub, "DYAD_IMMUTABLE") ? "true" : "false", (long long)stub.timeout_ms);
    return 0;
}
