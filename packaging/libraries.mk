# The libraries behind the back ends, and the oldest release of each that works.
# UCX 1.12 aborts when a peer in shared memory dies.
OLDEST_flux-core := 0.55.0
OLDEST_ucx       := 1.13
OLDEST_margo     := 0.20.0
OLDEST_mercury   := 2.3.1
LIBRARIES := flux-core ucx margo mercury

# lacks says why a library cannot be used, or nothing.
lacks = $(shell if ! pkg-config --exists $(1); then \
	echo 'needs $(1) $(OLDEST_$(1)) or later; pkg-config finds none: see PKG_CONFIG_PATH'; \
	elif ! pkg-config --atleast-version=$(OLDEST_$(1)) $(1); then \
	echo "needs $(1) $(OLDEST_$(1)) or later; pkg-config finds $$(pkg-config --modversion $(1))"; fi 2>/dev/null)
LACKS_flux  := $(call lacks,flux-core)
LACKS_ucx   := $(call lacks,ucx)
LACKS_margo := $(or $(call lacks,margo),$(call lacks,mercury))

ask_each = for library in $(LIBRARIES); do pkg-config $(1) $$library; done 2>/dev/null

# A service runs without the modules that were loaded to build it, so its binary
# remembers where the libraries were. LD_LIBRARY_PATH still wins.
LIBRARY_DIRS := $(shell $(call ask_each,--libs-only-L) | tr ' ' '\n' | sed -n 's/^-L//p' | awk '!seen[$$0]++' | paste -sd:)
RUN_PATH := $(addprefix -extldflags=-Wl$(comma)--enable-new-dtags$(comma)-rpath=,$(LIBRARY_DIRS))

# Go's cache does not notice that pkg-config has begun to find other libraries.
LIBRARIES_SUM := $(firstword $(shell { $(call ask_each,--modversion); $(call ask_each,--cflags --libs); } | cksum))
export CGO_CPPFLAGS := $(filter-out -DDYAD_LIBRARIES=%,$(CGO_CPPFLAGS)) -DDYAD_LIBRARIES=$(LIBRARIES_SUM)
