# needs: restic
export RESTIC_PASSWORD=password
restic() { command restic --quiet --no-cache "$@"; }
produce() {
    mkdir -p tree/sub; seq 10 > tree/a; seq 900000 > tree/sub/b; ln -s sub/b tree/link
    restic -r repository init > /dev/null; restic -r repository backup tree
}
consume() {
    restic -r repository --no-lock dump latest /tree/sub/b | cksum
    cp -R repository "$SCRATCH"; restic -r "$SCRATCH/repository" backup --force --tag again tree
    restic -r "$SCRATCH/repository" restore latest --tag again --target "$SCRATCH/restored" > /dev/null
    cd "$SCRATCH/restored"; find . | sort; cksum tree/a tree/link
}
