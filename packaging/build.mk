# Completions and manual pages, which the command generates; what CMake, modules
# and scripts written for LLNL's tree look for; and `make dist`.
DIST   ?= dist
PYTHON ?= python3

OUTPUTS += $(BUILD)/share/man/man1/dyad.1 $(BUILD)/share/bash-completion/completions/dyad \
	$(BUILD)/share/zsh/site-functions/_dyad $(BUILD)/share/fish/vendor_completions.d/dyad.fish

$(BUILD)/share/man/man1/dyad.1: $(BUILD)/bin/dyad
	@rm -rf $(@D) && mkdir -p $(@D) && $< manual $(@D)
$(BUILD)/share/bash-completion/completions/dyad: $(BUILD)/bin/dyad
	@mkdir -p $(@D) && $< completion bash > $@
$(BUILD)/share/zsh/site-functions/_dyad: $(BUILD)/bin/dyad
	@mkdir -p $(@D) && $< completion zsh > $@
$(BUILD)/share/fish/vendor_completions.d/dyad.fish: $(BUILD)/bin/dyad
	@mkdir -p $(@D) && $< completion fish > $@

OUTPUTS += $(BUILD)/lib64 $(BUILD)/etc/modulefiles/dyad/$(VERSION) \
	$(BUILD)/lib/cmake/dyad/DYADConfig.cmake $(BUILD)/lib/cmake/dyad/DYADConfigVersion.cmake

$(BUILD)/lib64: | $(BUILD)/lib/libdyad_client.so
	ln -sfn lib $@
$(BUILD)/etc/modulefiles/dyad/$(VERSION): packaging/modulefile.in Makefile
	@$(fill_in_version)
$(BUILD)/lib/cmake/dyad/%: packaging/%.in Makefile
	@$(fill_in_version)

TARBALL_STEM := dyad-$(VERSION)-linux-$(shell uname -m)

.PHONY: dist
dist: all
	@mkdir -p '$(DIST)'
	tar -C '$(BUILD)' -czf '$(DIST)/$(TARBALL_STEM).tar.gz' --owner=0 --group=0 --exclude=__pycache__ \
		--transform 's,^,$(TARBALL_STEM)/,S' $$(ls '$(BUILD)' | grep -vx obj)
	$(PYTHON) -B packaging/wheel_backend.py '$(BUILD)' '$(DIST)'
