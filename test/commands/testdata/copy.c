/* Copies each odd argument to the next. It is built static, so DYAD cannot see it. */
#include <stdio.h>

int main(int argc, char **argv) {
    for (int i = 1; i + 1 < argc; i += 2) {
        FILE *from = fopen(argv[i], "r"), *to = from ? fopen(argv[i + 1], "w") : NULL;
        if (!to) return 2;
        for (int c; (c = getc(from)) != EOF;) putc(c, to);
        if (fclose(from) || fclose(to)) return 2;
    }
    return 0;
}
