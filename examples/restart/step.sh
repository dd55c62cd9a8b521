#!/bin/sh
# One rank's step of a computation that checkpoints in the current directory.
# Usage: step.sh STEP RANK
set -eu
# A shard follows from both shards of the step before, so one wrong byte changes all that come later.
state=$2
[ "$1" = 1 ] || state=$(cat "step-$(($1 - 1))"/shard-0 "step-$(($1 - 1))"/shard-1 | cksum)
mkdir -p "step-$1"
seq -f "$state $2 %g" 50000 > "step-$1/shard-$2"
