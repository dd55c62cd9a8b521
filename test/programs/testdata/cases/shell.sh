produce() {
    seq 50000 > f
    : > empty
    cat f > cat; cp f cp; gzip -nc f > f.gz
    { echo one; seq 3; echo two; } > group
    seq 100 | tee tee > /dev/null
    dd if=f of=dd bs=1000 status=none
    sh -c 'seq 5 > dash; exec 3> left-open; echo text >&3'
}
consume() {
    cksum < f; wc -c empty; cat cat | cksum; gzip -dc f.gz | cksum
    cp cp "$SCRATCH/cp"; cksum < "$SCRATCH/cp"
    cat group tee dash left-open; cmp dd f
}
