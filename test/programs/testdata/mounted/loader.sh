# needs: cc
# publish: exit
produce() {
    mkdir lib
    echo 'int answer(void) { return 42; }' | cc -xc -shared -fPIC -o lib/libanswer.so.1 -
    ln -s libanswer.so.1 lib/libanswer.so
    echo 'int answer(void), printf(const char *, ...); int main(void) { printf("%d\n", answer()); }' | cc -o program -xc - -Llib -lanswer
    cp /bin/dash interpreter
    printf '#!./interpreter\necho script "$@"\n' > "$SCRATCH/script"; chmod +x "$SCRATCH/script"; cp "$SCRATCH/script" .
}
consume() { LD_LIBRARY_PATH=lib ./program; ./script 1; }
