# builds: endings.c
produce() {
    seq 1000 > f.part; mv f.part f
    seq 10 > "$SCRATCH/near"; mv "$SCRATCH/near" near
    far=$(mktemp /dev/shm/dyad-test-XXXXXX); seq 20 > "$far"; mv "$far" far
    endings rename open open.part
    # No file can be renamed into another file system, as a mount is.
    [ "$(stat -c %d .)" = "$(stat -c %d "$SCRATCH")" ] && outside=$SCRATCH || outside=.
    endings rename open-outside "$outside/outside"
    endings tmpfile nameless
    mkdir -p work/sub "$SCRATCH/tree/sub"
    seq 30 > work/sub/a; mv work done
    seq 40 > "$SCRATCH/tree/sub/b"; mv "$SCRATCH/tree" tree
}
consume() { cksum f near far open open-outside nameless done/sub/a tree/sub/b; find . -type f | sort; }
