# The programs that "dyad bench" times.
BENCH := $(BUILD)/libexec/dyad/bench
OUTPUTS += $(BENCH)-files $(BENCH)-wire $(BENCH)-ranges $(BENCH)-visit $(BENCH)-latency $(BENCH)-grow $(BENCH)-device

$(BENCH)-%: internal/bench/programs/%.c $(wildcard internal/bench/programs/*.h)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -o $@ $< $(LDFLAGS) $(BENCH_LIBS)

$(BENCH)-device: internal/device/programs/gpu.h internal/device/driver.h
$(BENCH)-ranges $(BENCH)-device: $(BUILD)/lib/libdyad_client.so
$(BENCH)-ranges $(BENCH)-device: private BENCH_LIBS = -Ibindings/c/include -L$(BUILD)/lib -ldyad_client -ldl -Wl,-rpath,'$$ORIGIN/../../lib'
