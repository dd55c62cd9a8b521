# needs: rsync
# probes: absent names
produce() { mkdir -p "$SCRATCH/t/sub"; seq 999 > "$SCRATCH/t/sub/f"; ln -s sub/f "$SCRATCH/t/link"; rsync -a "$SCRATCH/t" .; }
consume() { rsync -a t "$SCRATCH"; cd "$SCRATCH"; cksum t/sub/f t/link; }
