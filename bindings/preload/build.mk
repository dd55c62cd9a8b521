PRELOAD_SOURCES := $(wildcard bindings/preload/*.c bindings/stub/*.c)
PRELOAD_HEADERS := $(wildcard bindings/preload/*.h bindings/stub/*.h)
PRELOAD_OBJECTS := $(PRELOAD_SOURCES:bindings/%.c=$(BUILD)/obj/wrapper/%.o)
# libc's headers must declare the plain functions, and programs do pass NULL
# where those say that they cannot.
PRELOAD_FLAGS := -std=gnu11 -D_GNU_SOURCE -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS -pthread \
	-fno-delete-null-pointer-checks $(WARNINGS)

$(BUILD)/obj/wrapper/%.o: bindings/%.c $(PRELOAD_HEADERS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(PRELOAD_FLAGS) -fPIC -fvisibility=hidden -c -o $@ $<

OUTPUTS += $(BUILD)/lib/libdyad_wrapper.so
$(BUILD)/lib/libdyad_wrapper.so: $(PRELOAD_OBJECTS) bindings/preload/versions.map $(OLD_LIBDL)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -pthread -Wl,-z,now,-z,defs,-z,nodelete,--as-needed \
		-Wl,--version-script=bindings/preload/versions.map -o $@ $(PRELOAD_OBJECTS) $(OLD_LIBDL)

$(BUILD)/obj/wrapper/preload/tailcalls.o: PRELOAD_FLAGS += -O2 -foptimize-sibling-calls

$(BUILD)/obj/wrapper/tests/paths: $(addprefix bindings/preload/,outside.c readable.c recall.c)
$(BUILD)/obj/wrapper/tests/images: bindings/preload/image.c
$(BUILD)/obj/wrapper/tests/%: bindings/preload/tests/%.c bindings/preload/tests/check.h \
		$(wildcard bindings/stub/*.c) $(PRELOAD_HEADERS)
	@mkdir -p $(@D)
	$(CC) -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all $(PRELOAD_FLAGS) \
		-o $@ $(filter %.c,$^) -ldl

TESTS += test-preload
.PHONY: test-preload
test-preload: $(addprefix $(BUILD)/obj/wrapper/tests/,paths replies images)
	for program in $^; do $$program || exit; done
