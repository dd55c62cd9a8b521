# needs: cc ar make
# publish: exit
# probes: absent names
produce() {
    echo 'int seven(void);' > s.h; echo 'int seven(void) { return 7; }' > s.c
    printf 'all: libs.a s.so\nlibs.a: s.o\n\tar rc $@ $^\ns.so: s.c\n\tcc -shared -fPIC -o $@ $^\n' > Makefile
    make -s
}
consume() {
    printf '#include <dlfcn.h>\n#include "s.h"\nint main(void) { return seven() + ((int (*)(void))dlsym(dlopen("./s.so", RTLD_NOW), "seven"))(); }' > "$SCRATCH/m.c"
    cc -I. -o "$SCRATCH/m" "$SCRATCH/m.c" libs.a -ldl
    "$SCRATCH/m" || echo $?
    make -q && echo up to date
}
