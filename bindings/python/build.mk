# pydyad. Its dist-info directory lets fsspec find dyad:// through PYTHONPATH.
PYDYAD_INFO := $(BUILD)/python/pydyad-$(VERSION).dist-info
OUTPUTS += $(PYDYAD_INFO)/METADATA $(PYDYAD_INFO)/entry_points.txt \
	$(patsubst bindings/%,$(BUILD)/%,$(wildcard bindings/python/pydyad/*.py bindings/python/pydyad/py.typed))
LINTS += lint-python

$(BUILD)/python/pydyad/%: bindings/python/pydyad/%
	@mkdir -p $(@D) && cp $< $@
$(PYDYAD_INFO)/METADATA: bindings/python/METADATA.in Makefile
	@$(fill_in_version)
$(PYDYAD_INFO)/entry_points.txt: bindings/python/entry_points.txt
	@mkdir -p $(@D) && cp $< $@

.PHONY: lint-python
lint-python:
	ruff check .
	mypy
