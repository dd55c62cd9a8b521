/* Keeps a client's settings in the form that HELLO sends. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "internal.h"

static void add_trimmed(struct text *text, const char *value) {
    while (is_blank(*value)) value++;
    size_t length = strlen(value);
    while (length && is_blank(value[length - 1])) length--;
    text_add_bytes(text, value, length);
}

static void add_variable(struct text *text, const char *const *entries, const char *start) {
    while (entries && *entries && !starts_with(*entries, start)) entries++;
    if (entries && *entries) add_trimmed(text, *entries + strlen(start));
}

static const char *find_setting(const struct dyad_stub *stub, const char *key, size_t length) {
    const char *end = stub->settings + stub->settings_length;
    for (const char *entry = stub->settings; entry < end; entry += strlen(entry) + 1)
        if (strncmp(entry, key, length) == 0 && entry[length] == '=') return entry + length + 1;
    return NULL;
}

const char *dyad_stub_setting(const struct dyad_stub *stub, const char *key) {
    const char *value = find_setting(stub, key, strlen(key));
    return value && value[0] ? value : NULL;
}

bool dyad_stub_switch(const struct dyad_stub *stub, const char *key) {
    const char *value = dyad_stub_setting(stub, key);
    char lower[8];
    if (!value || strlen(value) >= sizeof lower) return false;
    for (size_t i = 0; (lower[i] = to_lower(value[i])); i++) {}
    return !strcmp(lower, "1") || !strcmp(lower, "true") || !strcmp(lower, "yes") ||
           !strcmp(lower, "on");
}

/* The program may change its directory later, and the service has another. */
static bool names_directory(const char *entry) {
    return starts_with(entry, "DYAD_PATH_PRODUCER=") || starts_with(entry, "DYAD_PATH_CONSUMER=") ||
           starts_with(entry, "DYAD_PATH_ORIGIN=") || starts_with(entry, "DYAD_GROUP=") ||
           starts_with(entry, "DYAD_STATE_DIR=");
}

static int keep_setting(struct dyad_stub *stub, const char *entry) {
    const char *equals = strchr(entry, '=');
    if (!equals || find_setting(stub, entry, (size_t)(equals - entry))) return 0;
    if (stub->settings_length == sizeof stub->settings) return E2BIG;

    struct text kept = text_in(stub->settings + stub->settings_length,
                               sizeof stub->settings - stub->settings_length);
    text_add_bytes(&kept, entry, (size_t)(equals + 1 - entry));
    size_t key_length = kept.length;
    add_trimmed(&kept, equals + 1);
    if (kept.length > key_length && names_directory(entry)) {
        char real[DYAD_PATH_MAX];
        int error = dyad_stub_resolve(AT_FDCWD, kept.bytes + key_length, true, real);
        if (error) return error;
        kept.length = key_length;
        text_add(&kept, real);
    }
    if (kept.cut) return E2BIG;
    stub->settings_length += kept.length + 1;
    return 0;
}

static void set_directory(struct dyad_directory *directory, const char *path) {
    struct text text = text_in(directory->path, sizeof directory->path);
    if (path) text_add(&text, path);
    directory->length = text.length;
}

int dyad_stub_init(struct dyad_stub *stub, const char *const *settings, const char **culprit) {
    static uint64_t last_id;
    stub->id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
    stub->contact = DYAD_CONTACT_NEVER;
    stub->settings_length = 0;

    struct text uri = text_in(stub->flux_uri, sizeof stub->flux_uri);
    add_variable(&uri, settings, "FLUX_URI=");
    struct text job = text_in(stub->job, sizeof stub->job);
    add_variable(&job, settings, "SLURM_JOB_ID=");
    if (!job.length) add_variable(&job, settings, "PBS_JOBID=");

    int first_error = 0;
    for (; settings && *settings; settings++) {
        int error = starts_with(*settings, "DYAD_") ? keep_setting(stub, *settings) : 0;
        if (error && !first_error) {
            first_error = error;
            if (culprit) *culprit = *settings;
        }
    }
    set_directory(&stub->producer, dyad_stub_setting(stub, "DYAD_PATH_PRODUCER"));
    set_directory(&stub->consumer, dyad_stub_setting(stub, "DYAD_PATH_CONSUMER"));
    stub->timeout_ms = dyad_duration_ms(dyad_stub_setting(stub, "DYAD_TIMEOUT"));
    dyad_autostart_prepare(stub);
    return first_error;
}
