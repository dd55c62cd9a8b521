# The programs that "dyad bench" times.
BENCH := $(BUILD)/libexec/dyad/bench
OUTPUTS += $(BENCH)-files $(BENCH)-wire $(BENCH)-ranges $(BENCH)-visit $(BENCH)-latency $(BENCH)-grow

$(BENCH)-%: internal/bench/programs/%.c $(wildcard internal/bench/programs/*.h)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -o $@ $< $(LDFLAGS) $(BENCH_LIBS)

$(BENCH)-ranges: $(BUILD)/lib/libdyad_client.so
$(BENCH)-ranges: private BENCH_LIBS = -Ibindings/c/include -L$(BUILD)/lib -ldyad_client -Wl,-rpath,'$$ORIGIN/../../lib'
