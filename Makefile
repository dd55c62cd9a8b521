# `make` builds everything that this machine has the libraries for.
BUILD  ?= build
PREFIX ?= /usr/local
GO     ?= go
CFLAGS   ?= -O2 -g
CXXFLAGS ?= -O2 -g
VERSION := 0.1.0
# CI sets WERROR=-Werror.
WARNINGS := -Wall -Wextra $(WERROR)

comma := ,
include packaging/libraries.mk
# TAGS names the back ends to build: any of flux, ucx and margo.
TAGS ?= $(strip $(foreach tag,flux ucx margo,$(if $(LACKS_$(tag)),,$(tag))))
TAG_LIST := $(subst $() ,$(comma),$(TAGS))
GO_SOURCES := go.mod go.sum $(shell find cmd service client dtl catalog internal \
	\( -name '*.go' -o -name '*.[ch]' -o -name '*.pgo' \) ! -name '*_test.go' 2>/dev/null)
GO_BUILD := $(GO) build -trimpath -buildvcs=false \
	-ldflags '-X dyad/internal/settings.Version=$(VERSION) -X main.fullTags=$(TAG_LIST) $(RUN_PATH)'
GO_TEST := DYAD_TEST_PREFIX='$(abspath $(BUILD))' $(GO) test -tags '$(TAGS)' -ldflags '$(RUN_PATH)' -p 1 -timeout 60m

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all install test test-race lint demo clean FORCE

# Each part adds its files to OUTPUTS, and its phony targets to TESTS and LINTS.
OUTPUTS := $(BUILD)/bin/dyad
TESTS   :=
LINTS   :=
include bindings/glibc/build.mk
include $(filter-out bindings/glibc/%,$(wildcard bindings/*/build.mk)) service/fluxmodule/build.mk
include internal/bench/programs/build.mk packaging/build.mk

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

# Under Flux, dyad-flux serves a node that lacks UCX or Margo.
FLUX_ONLY := $(BUILD)/libexec/dyad/dyad-flux
ifneq ($(and $(filter flux,$(TAGS)),$(filter-out flux,$(TAGS))),)
OUTPUTS += $(FLUX_ONLY)
endif
$(FLUX_ONLY): $(GO_SOURCES) $(BUILD)/.tags
	$(GO_BUILD) -tags flux -o $@ ./cmd/dyad

$(BUILD)/.tags: FORCE
	@mkdir -p $(@D)
	@[ -f $@ ] && [ "$$(cat $@)" = '$(TAGS) $(LIBRARIES_SUM)' ] || \
		{ rm -f $(FULL) $(FLUX_ONLY) $(BUILD)/lib/dyad.so; echo '$(TAGS) $(LIBRARIES_SUM)' > $@; }

all: $(BUILD)/.tags $(OUTPUTS)
	@echo 'built: the tcp transport and the embedded catalog'
	@$(call report,flux,the Flux catalog$(comma) the broker module and the flux_rpc transport)
	@$(call report,ucx,the ucx transport)
	@$(call report,margo,the margo transport)

report = echo '$(if $(filter $(1),$(TAGS)),built: $(2),left out: $(2) ($(or $(LACKS_$(1)),not in TAGS)))'

install: all
	mkdir -p '$(DESTDIR)$(PREFIX)'
	cd '$(BUILD)' && for part in bin etc lib libexec include python share; do \
		[ ! -d $$part ] || cp -R -P --remove-destination $$part '$(abspath $(DESTDIR)$(PREFIX))/' || exit; done
	cd '$(DESTDIR)$(PREFIX)' && if [ ! -e lib64 ]; then ln -s lib lib64; elif [ ! lib64 -ef lib ]; then \
		cd lib64 && ln -sf ../lib/libdyad*.so $(if $(filter flux,$(TAGS)),../lib/dyad.so) .; fi

test: all $(TESTS)
	$(GO_TEST) ./...

# test/ drives built programs, in which the race detector sees nothing. Of the
# spinning variants, which cannot overlap, one for each library is enough.
test-race: all
	$(GO_TEST) -race -short -skip 'TestSuite/(pull|tcp-push)-spin' $$($(GO) list -tags '$(TAGS)' ./... | grep -v '^dyad/test/')

lint: $(LINTS)
	golangci-lint run --build-tags '$(TAG_LIST)' ./...

demo: all
	@examples/demo.sh '$(BUILD)'

clean:
	rm -rf '$(BUILD)' dist
