# The C library. The C++ streams are headers on top of it, so the three names
# that programs link are one library.
C_INPUTS  := $(wildcard bindings/c/*.[ch] bindings/stub/*.[ch]) $(DEVICE_INPUTS)
HEADERS   := $(shell find bindings/c/include bindings/cxx/include -type f)
INSTALLED_HEADERS := $(patsubst bindings/c/%,$(BUILD)/%,$(HEADERS:bindings/cxx/%=$(BUILD)/%))

OUTPUTS += $(INSTALLED_HEADERS) $(BUILD)/lib/pkgconfig/dyad.pc \
	$(addprefix $(BUILD)/lib/,libdyad_client.so libdyad_ctx.so libdyad_fstream.so)

fill_in_version = mkdir -p $(@D) && sed 's/@VERSION@/$(VERSION)/' $< > $@

$(BUILD)/include/%: bindings/c/include/% Makefile
	@$(fill_in_version)
$(BUILD)/include/%: bindings/cxx/include/% Makefile
	@$(fill_in_version)
$(BUILD)/lib/pkgconfig/dyad.pc: bindings/c/dyad.pc.in Makefile
	@$(fill_in_version)

$(BUILD)/lib/libdyad_client.so: $(C_INPUTS) $(HEADERS) $(OLD_LIBDL) $(OLD_LIBPTHREAD)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -fPIC -fvisibility=hidden -Ibindings/c/include \
		-shared -Wl,-soname,$(@F) -Wl,-z,defs -Wl,-z,nodelete $(LDFLAGS) -o $@ $(filter %.c,$^) \
		$(OLD_LIBDL) $(OLD_LIBPTHREAD)

$(BUILD)/lib/libdyad_ctx.so $(BUILD)/lib/libdyad_fstream.so: | $(BUILD)/lib/libdyad_client.so
	ln -sf libdyad_client.so $@
