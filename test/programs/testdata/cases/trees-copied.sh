produce() {
    for tree in tar sparse cp; do mkdir -p $tree/sub; seq 5000 > $tree/sub/f; seq 3 > $tree/g; ln -s sub/f $tree/link; done
}
consume() {
    tar c --sort=name --mtime=@0 tar | tee "$SCRATCH/tar" | tar xO | cksum; tar tf "$SCRATCH/tar"
    tar cS --sort=name sparse | tar xO | cksum
    cp -a cp "$SCRATCH"; diff -r cp "$SCRATCH/cp"; cksum < "$SCRATCH/cp/link"
}
