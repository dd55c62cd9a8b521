# needs: samtools
# probes: absent names
produce() {
    { printf '@SQ\tSN:c\tLN:9999\n'; for i in {99..1}; do printf 'r%d\t0\tc\t%d\t9\t4M\t*\t0\t0\tACGT\t*\n' $i $((i * 9)); done; } > a.sam
    samtools sort -o a.bam a.sam; samtools index a.bam
}
consume() { samtools view -c a.bam c:100-400; }
