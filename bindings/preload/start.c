/* Reads the settings. Nothing connects until a managed path is touched. */
#include "writers.h"

struct dyad_stub stub;
_Atomic enum stage stage;
bool has_started_with_program;

/* A child that starts in another directory must mean the same directories. */
static void make_absolute(char **entry) {
    static const char *const keys[] = {"DYAD_PATH_PRODUCER", "DYAD_PATH_CONSUMER",
                                       "DYAD_PATH_ORIGIN", "DYAD_GROUP", "DYAD_STATE_DIR"};
    enum { KEYS = sizeof keys / sizeof *keys };
    static char entries[KEYS][DYAD_PATH_MAX + 32];
    for (int i = 0; i < KEYS; i++) {
        size_t length = strlen(keys[i]);
        if (!starts_with(*entry, keys[i]) || (*entry)[length] != '=') continue;
        const char *real = dyad_stub_setting(&stub, keys[i]);
        if (!real || (*entry)[length + 1] == '/') return;
        struct text text = text_in(entries[i], sizeof entries[i]);
        text_add_bytes(&text, *entry, length + 1);
        text_add(&text, real);
        *entry = entries[i];
    }
}

bool start(void) {
    enum stage expected = STAGE_NEW;
    if (!environ || !atomic_compare_exchange_strong(&stage, &expected, STAGE_STARTING))
        return false;

    const char *culprit;
    int error = dyad_stub_init(&stub, (const char *const *)environ, &culprit);
    if (error)
        dyad_stub_print(culprit, error == E2BIG ? ": too long" : ": cannot be a directory",
                        "; correct it or unset it", NULL);
    bool active = stub.producer.length || stub.consumer.length;
    if (active) {
        for (char **entry = environ; *entry; entry++)
            if (starts_with(*entry, "DYAD_")) make_absolute(entry);
        own_writers();
        start_immutable();
    }
    stage = active ? STAGE_ACTIVE : STAGE_IDLE;
    return active;
}

__attribute__((constructor)) static void start_with_program(void) {
    int saved = errno;
    look_up_all_next();
    has_started_with_program = true;
    if (is_active()) {
        start_readable();
        start_open();
        follow_process();
        hold_unseen_descriptors();
    }
    errno = saved;
}
