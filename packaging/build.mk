# Completions and manual pages, which the command generates, and `make dist`.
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

TARBALL_STEM := dyad-$(VERSION)-linux-$(shell uname -m)

.PHONY: dist
dist: all
	@mkdir -p '$(DIST)'
	tar -C '$(BUILD)' -czf '$(DIST)/$(TARBALL_STEM).tar.gz' --owner=0 --group=0 --exclude=__pycache__ \
		--transform 's,^,$(TARBALL_STEM)/,S' $$(ls '$(BUILD)' | grep -vx obj)
	$(PYTHON) -B packaging/wheel_backend.py '$(BUILD)' '$(DIST)'
