/* Reads a time such as 90, 90s or 1m 30s, as settings.Duration does in Go. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "internal.h"

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool is_decimal(char c) { return is_digit(c) || c == '.'; }

/* Drops blanks and capitals. It fails if that would make one number of two. */
static bool squeeze(const char *typed, struct text *squeezed) {
    for (bool after_blank = false; *typed; after_blank = is_blank(*typed++)) {
        if (is_blank(*typed)) continue;
        char c = to_lower(*typed);
        if (after_blank && is_decimal(c) && squeezed->length &&
            is_decimal(squeezed->bytes[squeezed->length - 1]))
            return false;
        text_add_bytes(squeezed, &c, 1);
    }
    return !squeezed->cut;
}

/* These two move *at past what they read, and give -1 if it is malformed. */
static double read_number(const char **at) {
    double digits = 0, scale = 1;
    bool any = false;
    for (; is_digit(**at); ++*at, any = true) digits = digits * 10 + (**at - '0');
    if (**at == '.')
        for (++*at; is_digit(**at); ++*at, any = true, scale *= 10)
            digits = digits * 10 + (**at - '0');
    return any ? digits / scale : -1;
}

static double read_unit_ns(const char **at) {
    static const struct {
        char name[4];
        double ns;
    } units[] = {{"ns", 1},   {"us", 1e3}, {"\u00b5s", 1e3}, {"\u03bcs", 1e3},
                 {"ms", 1e6}, {"s", 1e9},  {"m", 60e9},      {"h", 3600e9}};
    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
        if (!starts_with(*at, units[i].name)) continue;
        *at += strlen(units[i].name);
        return units[i].ns;
    }
    return -1;
}

int64_t dyad_duration_ms(const char *typed) {
    char bytes[256];
    struct text squeezed = text_in(bytes, sizeof bytes);
    if (!typed || !squeeze(typed, &squeezed)) return 0;
    if (!bytes[strspn(bytes, "0123456789.")]) text_add(&squeezed, "s");

    double total_ns = 0;
    for (const char *at = bytes + (bytes[0] == '+'); *at;) {
        double number = read_number(&at), unit_ns = read_unit_ns(&at);
        if (number < 0 || unit_ns < 0) return 0;
        total_ns += number * unit_ns;
    }
    if (total_ns >= (double)INT64_MAX) return 0;
    int64_t ns = (int64_t)total_ns;
    return ns / 1000000 + (ns % 1000000 != 0);
}
