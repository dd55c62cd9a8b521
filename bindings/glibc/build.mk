# Lets a library that is built on a new glibc load on 2.28.
#
# Since 2.32, glibc has moved functions from libdl and libpthread to libc, under
# new versions. Linking against these stand-ins, which are not installed, asks
# for each by its old library and version. Every later glibc still answers that.
GLIBC_LINK  := $(BUILD)/obj/glibc
FIRST_GLIBC := $(if $(filter x86_64,$(shell uname -m)),GLIBC_2.2.5,GLIBC_2.17)
OLD_LIBDL      := $(GLIBC_LINK)/libdl.so.2
OLD_LIBPTHREAD := $(GLIBC_LINK)/libpthread.so.0

$(OLD_LIBDL): MOVED := dladdr dlerror dlopen dlsym dlvsym
$(OLD_LIBPTHREAD): MOVED := pthread_attr_getstack pthread_attr_getstacksize pthread_create pthread_detach \
	pthread_getattr_np pthread_getspecific pthread_key_create pthread_setspecific pthread_sigmask

$(OLD_LIBDL) $(OLD_LIBPTHREAD): bindings/glibc/build.mk
	@mkdir -p $(@D) && echo '$(FIRST_GLIBC) { global: *; };' > $@.map
	printf 'void %s(void) {}\n' $(MOVED) | $(CC) -x c -fno-builtin -fPIC -shared -nostdlib \
		-Wl,-soname,$(@F),--version-script=$@.map -o $@ -
