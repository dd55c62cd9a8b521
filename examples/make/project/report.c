#include <orbit.h>
#include <stdio.h>

static const struct {
    const char *name;
    double radius;
} planets[] = {
#include <out/planets.inc>
};

int main(void)
{
    for (size_t i = 0; i < sizeof planets / sizeof *planets; i++)
        printf("%-8s %5.0f days\n", planets[i].name, period(planets[i].radius));
}
