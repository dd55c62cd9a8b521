produce() {
    mkdir bin
    printf '#!/bin/sh\necho script "$@"\n' > "$SCRATCH/script"
    chmod +x "$SCRATCH/script"
    for name in direct by-env by-dash bin/on-path; do cp "$SCRATCH/script" $name; done
    cp /bin/echo binary
}
consume() {
    ./direct 1; env ./by-env 2; sh -c './by-dash 3'; ./binary 4
    ls bin; PATH=$D/bin:$PATH env on-path 5
}
