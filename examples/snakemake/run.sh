#!/usr/bin/env bash
# Snakemake calls variants with bwa, samtools and bcftools, as cluster jobs on three
# nodes. One job fails half-way, and a second run picks up from there.
#
#   examples/snakemake/run.sh [--flux] [PREFIX]      after make
#
# On Debian: apt-get install snakemake bwa samtools bcftools. --cluster needs Snakemake 7.
. "$(dirname "$0")/../nodes/compare.sh"
need snakemake bwa samtools bcftools python3

# Snakemake looks for finished jobs every 10 s, or every second with CI=true.
# Its log has times in it, so that is shown only if it ends otherwise than it should.
snakemake_exits() {
    local log status=0
    log=$(on 0 env CI=true snakemake --cluster "$here/submit.sh {params.node}" \
        --jobs 3 --latency-wait 0 --keep-going 2>&1) || status=$?
    echo "snakemake exited $status"
    [ $status = "$1" ] || { echo "$log"; return 1; }
}
list() { on "$1" sh -c 'find data results -type f | sort | xargs cksum'; }

workflow() {
    on 0 cp "$here/Snakefile" .
    on 0 python3 "$here/simulate.py" data

    echo "== The reads of sample b are cut short, and its job fails on node 2"
    on 1 sh -c 'mv data/b.fastq.gz whole.gz; head -c 9000 whole.gz > data/b.fastq.gz'
    snakemake_exits 1
    list 1

    echo "== Node 1 puts the whole file back, and Snakemake does what is left"
    on 1 mv whole.gz data/b.fastq.gz
    snakemake_exits 0
    list 2
    on 0 bcftools query -f '%POS %REF>%ALT[ %SAMPLE=%GT]\n' results/calls.vcf
    on 1 snakemake --dry-run --cores 1 2>&1 | grep 'Nothing to be done'
}
compare workflow
