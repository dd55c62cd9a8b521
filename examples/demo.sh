#!/usr/bin/env bash
# Two nodes on this machine: a consumer that starts first, and a producer.
# Usage: demo.sh PREFIX
set -euo pipefail
PATH=$(cd "${1:?usage: demo.sh PREFIX}/bin" && pwd):$PATH
unset FLUX_URI "${!DYAD_@}"

storage=/dev/shm
[ -w $storage ] && [ "$(df -Pk $storage | awk 'NR == 2 { print $4 }')" -gt 400000 ] || storage=${TMPDIR:-/tmp}
work=$(mktemp -d "$storage/dyad-demo.XXXXXX")
export DYAD_STATE_DIR=$work/state DYAD_TIMEOUT=60
trap 'dyad stop; rm -rf "$work"' EXIT
on() { DYAD_NODE=$1 "${@:2}"; }
now() { date +%s%N; }

echo "Starting nodes a and b, each with a directory of its own."
on a dyad start "$work/{node}"
on b dyad start "$work/{node}"

mkdir -p "$work/input/frames"
for i in $(seq 200); do head -c $((i * 1000)) /dev/urandom > "$work/input/frames/$i.dat"; done
head -c 64M /dev/urandom > "$work/input/checkpoint.dat"

echo "Node b starts to compare a directory that does not exist yet with the input."
on b dyad run --in "$work/b/run" -- diff -r "$work/input" "$work/b/run" &
consumer=$!
sleep 0.3
on b dyad status | grep 'waits for' || true

echo "Node a writes it, with cp."
began=$(now)
on a dyad run --out "$work/a/run" -- cp -r "$work/input/." "$work/a/run"
wait $consumer
ended=$(now)

echo "All $(find "$work/b/run" -type f | wc -l) files ($(du -sh "$work/b/run" | cut -f1)) were written, moved and found equal in $(((ended - began) / 1000000)) ms."
echo
on a dyad status
