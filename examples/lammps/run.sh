#!/bin/sh
# LAMMPS on one node feeds a numpy analysis on another, frame by frame. Neither
# knows of DYAD. Both nodes run on this machine, each with its own directory.
#
#   examples/lammps/run.sh [PREFIX]      after make; needs lmp, and numpy for $PYTHON
set -eu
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
DYAD_NODE=simulation dyad start "$work/simulation"
DYAD_NODE=analysis dyad start "$work/analysis"

DYAD_NODE=analysis dyad run --in "$work/analysis/frames" -- \
    "$python" "$here/analyse.py" "$work/analysis/frames" &
analysis=$!
DYAD_NODE=simulation dyad run --out "$work/simulation/frames" -- \
    lmp -in "$here/melt.lmp" -var frames "$work/simulation/frames" -log none -screen none
wait $analysis
DYAD_NODE=analysis dyad status
