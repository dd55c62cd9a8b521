# The stub has no library of its own: each one that needs it compiles it in.
STUB_SOURCES := $(wildcard bindings/stub/*.c)
STUB_HEADERS := $(wildcard bindings/stub/*.h)
