# The C library compiles these sources in. So does the check that "dyad doctor" runs.
DEVICE_INPUTS := $(wildcard internal/device/*.[ch])
OUTPUTS += $(BUILD)/libexec/dyad/device-check

$(BUILD)/libexec/dyad/device-check: $(wildcard internal/device/programs/*.[ch]) $(DEVICE_INPUTS)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -pthread -o $@ $(filter %.c,$^) $(LDFLAGS) -ldl
