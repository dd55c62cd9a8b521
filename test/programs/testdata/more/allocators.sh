# needs: cc
# libraries: libjemalloc.so.2 libtcmalloc_minimal.so.4
preloaded() { LD_PRELOAD="$(cc -print-file-name=$1) ${LD_PRELOAD-}" "${@:2}"; }
produce() { preloaded libjemalloc.so.2 sh -c 'seq 9 > a'; preloaded libtcmalloc_minimal.so.4 sh -c 'seq 5 > b'; }
consume() { preloaded libtcmalloc_minimal.so.4 cat a; preloaded libjemalloc.so.2 ls; preloaded libjemalloc.so.2 cat b; }
