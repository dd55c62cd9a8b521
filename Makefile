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
# RACE=1 builds the commands and the service with the race detector.
GO_BUILD := $(GO) build $(if $(RACE),-race,-trimpath) -buildvcs=false \
	-ldflags '-X dyad/internal/settings.Version=$(VERSION) -X main.fullTags=$(TAG_LIST) $(RUN_PATH)'
TEST_TREE = $(BUILD)
GO_TEST = DYAD_TEST_PREFIX='$(abspath $(TEST_TREE))' $(GO) run ./test/runner \
	$(GO) test -json -tags '$(TAGS)' -ldflags '$(RUN_PATH)' -timeout 60m
PACKAGES = $(GO) list -tags '$(TAGS)' ./...
LONG_TESTS = $(shell sed -n 's/^Test.*/^&$$/p' test/long.txt | paste -sd'|')

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all install test test-long test-race test-race-chaos lint demo clean FORCE

# Each part adds its files to OUTPUTS, and its phony targets to TESTS and LINTS.
OUTPUTS := $(BUILD)/bin/dyad
TESTS   :=
LINTS   :=
include bindings/glibc/build.mk internal/device/build.mk
include $(filter-out bindings/glibc/%,$(wildcard bindings/*/build.mk)) service/fluxmodule/build.mk
include internal/bench/programs/build.mk packaging/build.mk

# The everyday command links no C library, so it starts at once. It hands over
# to dyad-full, the same program with the back ends, when it needs them.
$(BUILD)/bin/dyad: $(GO_SOURCES) $(BUILD)/.tags
	CGO_ENABLED=$(if $(RACE),1,0) $(GO_BUILD) -o $@ ./cmd/dyad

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
	@[ -f $@ ] && [ "$$(cat $@)" = '$(TAGS) $(LIBRARIES_SUM)$(if $(RACE), race)' ] || \
		{ rm -f $(FULL) $(FLUX_ONLY) $(BUILD)/lib/dyad.so; echo '$(TAGS) $(LIBRARIES_SUM)$(if $(RACE), race)' > $@; }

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

# Packages run two at a time, since their tests mostly wait, and the slow ones of
# test/ go first. The transports' run alone: they have deadlines of a second, and
# threads that starve a Flux broker. $(2) names top directories to leave out.
define test_packages
	$(GO_TEST) $(1) -p 2 $$($(PACKAGES) | grep -Ev '^dyad/(dtl$(if $(2),|$(2)))(/|$$)' | sort -r)
	$(GO_TEST) $(1) -p 1 ./dtl/...
endef

test: all $(TESTS)
	$(call test_packages,-skip '$(LONG_TESTS)')

test-long: all
	$(call test_packages,-run '$(LONG_TESTS)')

# test/ drives built programs, in which the race detector sees nothing. Of the
# spinning variants, which cannot overlap, one for each library is enough, and
# so is one of the slow runs of the catalog suite with a failing leader.
RACE_SKIPS := TestSuite/(pull|tcp-push)-spin|TestContractWhileTheLeaderFails/(frozen|ucx|margo|flux_rpc)
test-race: all
	$(call test_packages,-race -short -skip '$(RACE_SKIPS)',test|service|client)
	$(GO_TEST) -p 2 -race -short -coverpkg ./service/...,./client/... -coverprofile '$(COVERAGE)' ./service/... ./client/...
	$(call check_coverage,service)
	$(call check_coverage,client)

# The service fetches with client/fetch, so the two directories' tests count together.
COVERAGE = $(BUILD)/obj/coverage
LEAST_COVERAGE := 80
define check_coverage
	@grep -E '^(mode:|dyad/$(1)/)' '$(COVERAGE)' > '$(COVERAGE).$(1)'
	@$(GO) tool cover -func '$(COVERAGE).$(1)' | awk '$$1 == "total:" { total = $$NF + 0 } \
		END { print "$(1): " total "% of statements are covered, and $(LEAST_COVERAGE)% must be"; exit total < $(LEAST_COVERAGE) }'
endef

# The chaos test, against a tree of its own whose programs do have the detector.
test-race-chaos: TEST_TREE = $(BUILD)/obj/race
test-race-chaos:
	$(MAKE) RACE=1 BUILD='$(TEST_TREE)' all
	$(GO_TEST) -count 1 -run '^TestChaos$$' ./test/faults -chaos.race

lint: $(LINTS)
	golangci-lint run --build-tags '$(TAG_LIST)' ./...

demo: all
	@examples/demo.sh '$(BUILD)'

clean:
	rm -rf '$(BUILD)' dist
