/* churn DIR COUNT: writes, renames and removes that many files, one after another. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    char draft[256], final[256];
    for (int i = 0; argc == 3 && i < atoi(argv[2]); i++) {
        sprintf(draft, "%.200s/draft-of-a-file-with-a-long-name-%d", argv[1], i);
        sprintf(final, "%.200s/final-of-a-file-with-a-long-name-%d", argv[1], i);
        FILE *file = fopen(draft, "w");
        if (!file || fputs("text", file) < 0 || fclose(file) != 0 || rename(draft, final) != 0 || remove(final) != 0)
            err(1, "%s", draft);
    }
    return argc != 3;
}
