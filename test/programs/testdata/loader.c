/* loader LIBRARY: succeeds if dlopen finds it. */
#include <dlfcn.h>
#include <err.h>

int main(int argc, char **argv) {
    if (argc != 2 || !dlopen(argv[1], RTLD_NOW)) errx(1, "%s", dlerror());
    return 0;
}
