#!/usr/bin/env bash
# A job of two ranks checkpoints to its nodes' own disks. After step 12 it loses node 1,
# disk and all. That rank restarts on node 2, from a replica, and the answer is still right.
#
#   examples/restart/run.sh [--flux] [PREFIX]      after make
. "$(dirname "$0")/../nodes/compare.sh"

# steps FIRST LAST NODE runs rank 0 on node 0, and rank 1 on NODE.
steps() {
    for step in $(seq "$1" "$2"); do
        on 0 "$here/step.sh" "$step" 0 &
        on "$3" "$here/step.sh" "$step" 1
        wait $!
    done
}

workflow() {
    as_node 0 dyad keep --replicas 1 "$NODES/0"
    steps 1 12 1
    as_node 0 dyad keep --wait
    echo "== Step 12 is safe, and node 1 is lost"
    lose 1
    echo "== Rank 1 goes on from step 12, on node 2"
    steps 13 20 2
    on 0 cksum step-20/shard-0 step-20/shard-1
}

# The run in an ordinary directory has no nodes, and skips these.
as_node() { [ ! -e "$NODES/$1.env" ] || (. "$NODES/$1.env" && "${@:2}"); }

lose() {
    as_node "$1" kill_node "$1"
    as_node "$1" rm -r "${NODES:?}/$1"
}

kill_node() {
    local victims
    victims=$(dyad status | awk -v node="$1" '$1 == node { print $2 }')
    # A broker would start its service again.
    [ -z "${FLUX_URI-}" ] || victims="$(flux getattr broker.pid) $victims"
    kill -KILL $victims
}
compare workflow
