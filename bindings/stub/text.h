/* String building that is safe in a signal handler, unlike snprintf. */
#ifndef DYAD_STUB_TEXT_H
#define DYAD_STUB_TEXT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Always ended by NUL. What does not fit is dropped, and `cut` says so. */
struct text {
    char *bytes;
    size_t capacity, length;
    bool cut;
};

static inline struct text text_in(char *bytes, size_t capacity) {
    bytes[0] = 0;
    return (struct text){bytes, capacity, 0, false};
}

static inline void text_add_bytes(struct text *text, const char *bytes, size_t length) {
    size_t room = text->capacity - text->length - 1;
    if (length > room) {
        length = room;
        text->cut = true;
    }
    memcpy(text->bytes + text->length, bytes, length);
    text->bytes[text->length += length] = 0;
}

static inline void text_add(struct text *text, const char *string) {
    text_add_bytes(text, string, strlen(string));
}

static inline void text_add_number(struct text *text, uint64_t number) {
    char digits[20], *end = digits + sizeof digits, *start = end;
    do *--start = (char)('0' + number % 10);
    while (number /= 10);
    text_add_bytes(text, start, (size_t)(end - start));
}

static inline bool is_blank(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

static inline char to_lower(char c) { return c >= 'A' && c <= 'Z' ? (char)(c + 'a' - 'A') : c; }

static inline bool starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

#endif
