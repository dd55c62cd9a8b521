/* Turns lines of a name and a number into C initialisers, up to the first bad one. */
#include <stdio.h>

int main(void)
{
    char name[32];
    double radius;
    int fields;
    while ((fields = scanf("%31s %lf", name, &radius)) == 2)
        printf("{\"%s\", %g},\n", name, radius);
    if (fields == EOF)
        return 0;
    fprintf(stderr, "tabulate: %s has no radius\n", name);
    return 1;
}
