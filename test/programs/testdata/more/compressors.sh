# needs: xz zstd bzip2 pigz
# probes: absent names
produce() { for tool in xz zstd bzip2 pigz; do seq 9999 > $tool; $tool -q $tool; done; }
consume() { xz -dc xz.xz | cksum; zstd -dc zstd.zst | cksum; bzip2 -dc bzip2.bz2 | cksum; pigz -dc pigz.gz | cksum; }
