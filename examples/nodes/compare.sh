# Sourced by an example that compares three nodes under --posix with one ordinary
# directory. The nodes, 0 to 2, run on this machine, each with a directory of its own.
# The example's arguments are [--flux] [PREFIX].
set -euo pipefail
if [ "${1-}" = --flux ]; then
    EXAMPLE_CATALOG=flux exec flux start --test-size=3 --test-exit-mode=leader "$0" "${@:2}"
fi
here=$(cd "$(dirname "$0")" && pwd)
prefix=$(cd "${1:-$here/../../build}" && pwd)
export PATH=$prefix/bin:$here/../nodes:$PATH LC_ALL=C
unset "${!DYAD_@}"

need() {
    for program; do
        command -v "$program" > /dev/null || { echo "this needs $*, and $program is not installed" >&2; exit 1; }
    done
}

# Each node's settings say which node it is, and nothing else.
start_nodes() {
    local node
    if [ "${EXAMPLE_CATALOG-}" = flux ]; then
        dyad start --posix "$work/{node}"
        for node in 0 1 2; do
            echo "export FLUX_URI='$(flux exec -n -r $node flux getattr local-uri)'" > "$work/$node.env"
        done
    else
        unset FLUX_URI
        for node in 0 1 2; do
            echo "export DYAD_NODE=$node DYAD_STATE_DIR='$work/state'" > "$work/$node.env"
            (. "$work/$node.env" && dyad start --posix "$work/$node")
        done
    fi
}

stop_nodes() {
    jobs -p | xargs -r kill 2> /dev/null || true
    [ ! -e "$work/0.env" ] || (. "$work/0.env" && dyad stop) || true
    rm -rf "$work"
}

# compare FUNCTION runs it in both places, and exits 1 unless it prints the same in each.
compare() {
    work=$(cd "$(mktemp -d)" && pwd -P)
    trap stop_nodes EXIT
    trap 'exit 130' INT TERM
    start_nodes

    mkdir -p "$work/ordinary/0"
    ln -s 0 "$work/ordinary/1"
    ln -s 0 "$work/ordinary/2"
    NODES=$work/ordinary "$1" > "$work/expected" 2>&1 &
    local ordinary=$! status=0
    # As the left side of ||, the function would go on after a command that fails.
    (NODES=$work "$1" 2>&1 | tee "$work/got") &
    wait $! || status=1
    wait $ordinary || { status=1; tail "$work/expected"; }

    echo
    diff -u --label 'ordinary directory' --label 'three nodes' "$work/expected" "$work/got" || status=1
    if [ $status != 0 ]; then
        echo "FAILED: the three nodes did not finish with what an ordinary directory gave."
        exit 1
    fi
    (. "$work/0.env" && dyad status)
    echo
    echo "The three nodes gave what an ordinary directory gave."
}
