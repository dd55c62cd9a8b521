#!/bin/sh
# A job's checkpoints in the current directory, written as for a shared file system.
# Usage: checkpoint.sh save STEP RANK | commit STEP | restore
set -eu
case $1 in
save)
    # A shard follows from the neighbour's last one, so one wrong byte changes all that come later.
    state=$3
    [ "$2" = 1 ] || state=$(cksum < "latest/shard-$((($3 + 1) % 3))")
    mkdir -p "step-$2.tmp"
    seq -f "$state %g" 2000 > "step-$2.tmp/shard-$3"
    ;;
commit)
    mv -T "step-$2.tmp" "step-$2"
    ln -sfn "step-$2" latest
    ls -dv step-* | head -n -2 | xargs -r rm -r
    ;;
restore)
    cksum "$(readlink latest)"/*
    ;;
esac
