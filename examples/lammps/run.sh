#!/bin/sh
# LAMMPS on one node feeds a numpy analysis on another, frame by frame. Neither
# knows of DYAD. Both nodes run on this machine, each with its own directory.
#
#   examples/lammps/run.sh [PREFIX]            a file for each frame
#   examples/lammps/run.sh --stream [PREFIX]   one trajectory, and the log, read as they grow
#
# Run it after make. It needs lmp, and numpy for $PYTHON. TIMELINE names a file for `dyad trace`.
set -eu
stream=false
if [ "${1:-}" = --stream ]; then
    stream=true
    shift
fi
here=$(cd "$(dirname "$0")" && pwd)
PATH=$(cd "${1:-$here/../../build}" && pwd)/bin:$PATH
python=${PYTHON:-/usr/bin/python3}
if ! command -v lmp > /dev/null || ! "$python" -c 'import numpy' 2> /dev/null; then
    echo "this needs LAMMPS and numpy; on Debian: apt-get install lammps python3-numpy" >&2
    exit 1
fi

work=$(mktemp -d)
unset FLUX_URI DYAD_GROUP
export DYAD_STATE_DIR="$work/state"
trap 'DYAD_NODE=simulation dyad stop; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
DYAD_NODE=simulation dyad start --trace "$work/simulation"
DYAD_NODE=analysis dyad start --trace "$work/analysis"

in=$work/analysis/frames
out=$work/simulation/frames
if $stream; then
    DYAD_NODE=analysis dyad run --stream '*.lammpstrj' -- "$python" "$here/analyse.py" "$in/melt.lammpstrj" &
    analysis=$!
    DYAD_NODE=analysis dyad cat --follow "$in/melt.log" | grep '^Loop time' &
    dump=$out/melt.lammpstrj
else
    DYAD_NODE=analysis dyad run --in "$in" -- "$python" "$here/analyse.py" "$in" &
    analysis=$!
    dump="$out/step.*.dump"
fi
DYAD_NODE=simulation dyad run --out "$out" -- lmp -in "$here/melt.lmp" -var dump "$dump" -log "$out/melt.log" -screen none
wait $analysis
wait
DYAD_NODE=analysis dyad trace ${TIMELINE:+"$TIMELINE"}
