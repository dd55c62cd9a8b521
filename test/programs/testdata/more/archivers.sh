# needs: bsdtar cpio
produce() { mkdir -p "$SCRATCH/t/d"; seq 9999 > "$SCRATCH/t/d/f"; bsdtar cC "$SCRATCH" t | bsdtar x; find t | cpio -o --quiet -O t.cpio; }
consume() { cpio -i --quiet --to-stdout -I t.cpio | cksum; bsdtar c t | bsdtar xO | cksum; }
