#!/usr/bin/env bash
# Three nodes write a shard each of 200 checkpoints. They take turns to rename one
# into place and to remove all but the last two.
#
#   examples/checkpoint/run.sh [--flux] [PREFIX]      after make
. "$(dirname "$0")/../nodes/compare.sh"
steps=200

workflow() {
    for step in $(seq $steps); do
        writers=()
        for node in 0 1 2; do
            on $node "$here/checkpoint.sh" save "$step" $node &
            writers+=($!)
        done
        for writer in "${writers[@]}"; do wait "$writer"; done
        on $((step % 3)) "$here/checkpoint.sh" commit "$step"

        if ((step % 50 == 0)); then
            node=$(((step + 1) % 3))
            echo "== After step $step, node $node restores"
            on $node "$here/checkpoint.sh" restore
        fi
    done

    for node in 0 1 2; do
        echo "== Node $node lists" $(on $node ls)
        echo "Anything else on its disk: $(leftovers $node | grep . || echo nothing)"
    done
}

# This find runs without DYAD, and so sees what takes up room. A service lists its copies in .dyad-local.
leftovers() {
    cd "$NODES/$1"
    find . -mindepth 1 \( -name "step-$((steps - 1))" -o -name "step-$steps" \) -prune -o \
        ! -name latest ! -name .dyad-local ! -path './.dyad-local/copies-*' -print
}
compare workflow
