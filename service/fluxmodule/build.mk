ifneq ($(filter flux,$(TAGS)),)
OUTPUTS += $(BUILD)/lib/dyad.so
endif

$(BUILD)/lib/dyad.so: $(wildcard service/fluxmodule/*.[ch]) $(BUILD)/.tags
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $$(pkg-config --cflags flux-core) \
		-shared -fPIC -fvisibility=hidden -o $@ $(filter %.c,$^) $(LDFLAGS) $$(pkg-config --libs flux-core) -ldl
