# The library that pydyad loads: the C library and a Go runtime. Go's cache does
# not see C files outside a package, so make compiles them and Go only links them.
OUTPUTS += $(BUILD)/lib/libdyad.so

$(BUILD)/obj/cgo/native.o: $(wildcard bindings/cgo/native/*.c) $(C_INPUTS) $(HEADERS)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -fPIC -fvisibility=hidden -Ibindings/c/include \
		-DDYAD_CALLER_REPORTS_ERRORS -r -nostdlib -o $@ $(filter %.c,$^)

$(BUILD)/lib/libdyad.so: $(BUILD)/obj/cgo/native.o bindings/cgo/main.go $(GO_SOURCES) $(OLD_LIBDL) $(OLD_LIBPTHREAD)
	@mkdir -p $(@D) && rm -f $(<D)/libdyad.so
	CGO_ENABLED=1 CGO_LDFLAGS= $(GO) build -trimpath -buildvcs=false -buildmode=c-shared -tags netgo,osusergo \
		-ldflags "-s -extldflags '$(abspath $< $(OLD_LIBDL) $(OLD_LIBPTHREAD))'" \
		-o $(<D)/libdyad.so ./bindings/cgo
	mv $(<D)/libdyad.so $@
