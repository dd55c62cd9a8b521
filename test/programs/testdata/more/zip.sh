# needs: zip unzip
# probes: absent names
# publish: exit
produce() { seq 999 > "$SCRATCH/f"; zip -qj a.zip "$SCRATCH/f"; unzip -q a.zip -d out; }
consume() { unzip -p a.zip | cksum; cksum out/f; }
