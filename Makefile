# `make` builds everything that this machine has the libraries for.
BUILD  ?= build
PREFIX ?= /usr/local
GO     ?= go
CFLAGS   ?= -O2 -g
CXXFLAGS ?= -O2 -g
VERSION := 0.1.0
# CI sets WERROR=-Werror.
WARNINGS := -Wall -Wextra $(WERROR)

found = $(shell pkg-config --exists $(1) 2>/dev/null && echo $(2))
# TAGS names the back ends to build: any of flux, ucx and margo.
TAGS ?= $(strip $(call found,flux-core,flux) $(call found,ucx,ucx) $(call found,margo,margo))
comma := ,
TAG_LIST := $(subst $() ,$(comma),$(TAGS))
GO_SOURCES := go.mod go.sum $(shell find cmd service client dtl catalog internal \
	\( -name '*.go' -o -name '*.[ch]' -o -name '*.pgo' \) ! -name '*_test.go' 2>/dev/null)
GO_BUILD := $(GO) build -trimpath -buildvcs=false -ldflags '-X dyad/internal/settings.Version=$(VERSION) -X main.fullTags=$(TAG_LIST)'

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all install test test-race lint demo clean FORCE

# Each part adds its files to OUTPUTS, and its phony targets to TESTS and LINTS.
OUTPUTS := $(BUILD)/bin/dyad
TESTS   :=
LINTS   :=
include $(wildcard bindings/*/build.mk service/*/build.mk internal/bench/programs/build.mk packaging/build.mk)

# The everyday command links no C library, so it starts at once. It hands over
# to dyad-full, the same program with the back ends, when it needs them.
$(BUILD)/bin/dyad: $(GO_SOURCES) $(BUILD)/.tags
	CGO_ENABLED=0 $(GO_BUILD) -o $@ ./cmd/dyad

FULL := $(BUILD)/libexec/dyad/dyad-full
ifneq ($(TAGS),)
OUTPUTS += $(FULL)
endif
$(FULL): $(GO_SOURCES) $(BUILD)/.tags
	$(GO_BUILD) -tags '$(TAGS)' -o $@ ./cmd/dyad

$(BUILD)/.tags: FORCE
	@mkdir -p $(@D)
	@[ -f $@ ] && [ "$$(cat $@)" = '$(TAGS)' ] || { rm -f $(FULL) $(BUILD)/lib/dyad.so; echo '$(TAGS)' > $@; }

all: $(BUILD)/.tags $(OUTPUTS)
	@echo 'built: the tcp transport and the embedded catalog'
	@$(call report,flux,flux-core,the Flux catalog$(comma) the broker module and the flux_rpc transport)
	@$(call report,ucx,ucx,the ucx transport)
	@$(call report,margo,margo,the margo transport)

report = echo '$(if $(filter $(1),$(TAGS)),built: $(3),left out: $(3) (needs $(2), found with pkg-config))'

install: all
	mkdir -p '$(DESTDIR)$(PREFIX)'
	cd '$(BUILD)' && for part in bin lib libexec include python share; do \
		[ ! -d $$part ] || cp -R -P --remove-destination $$part '$(abspath $(DESTDIR)$(PREFIX))/' || exit; done

test: all $(TESTS)
	DYAD_TEST_PREFIX='$(abspath $(BUILD))' $(GO) test -tags '$(TAGS)' -p 1 -timeout 60m ./...

# test/ drives built programs, in which the race detector sees nothing.
test-race: all
	DYAD_TEST_PREFIX='$(abspath $(BUILD))' $(GO) test -race -tags '$(TAGS)' -p 1 -timeout 60m \
		$$($(GO) list -tags '$(TAGS)' ./... | grep -v '^dyad/test/')

lint: $(LINTS)
	golangci-lint run --build-tags '$(TAG_LIST)' ./...

demo: all
	@examples/demo.sh '$(BUILD)'

clean:
	rm -rf '$(BUILD)' dist
