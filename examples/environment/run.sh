#!/usr/bin/env bash
# Four nodes start Python together from one conda environment. It stands for one on a
# parallel file system: that is read once for all of them, and only as far as they use it.
#
#   micromamba create -y -p /tmp/scipy -c conda-forge scipy
#   examples/environment/run.sh [--flux] /tmp/scipy [PREFIX]      after make
set -euo pipefail
if [ "${1-}" = --flux ]; then
    EXAMPLE_CATALOG=flux exec flux start --test-size=4 "$0" "${@:2}"
fi
if [ ! -x "${1-}/bin/python" ] || [ -z "${1-}" ]; then
    echo "usage: $0 [--flux] ENVIRONMENT [PREFIX], where ENVIRONMENT is a conda environment with SciPy" >&2
    exit 1
fi
here=$(cd "$(dirname "$0")" && pwd)
environment=$(cd "$1" && pwd -P)
PATH=$(cd "${2:-$here/../../build}" && pwd)/bin:$PATH
unset "${!DYAD_@}"
work=$(cd "$(mktemp -d)" && pwd -P)
trap 'dyad stop || true; rm -rf --one-file-system "$work"' EXIT
trap 'exit 130' INT TERM

if [ "${EXAMPLE_CATALOG-}" = flux ]; then
    dyad start --posix --origin "$environment" "$work/cache/{node}"
else
    unset FLUX_URI
    export DYAD_STATE_DIR=$work/state DYAD_NODE=0
    for node in 0 1 2 3; do
        DYAD_NODE=$node dyad start --posix --origin "$environment" "$work/cache/$node"
    done
fi
# Real nodes would all use one path, without {node}.
dyad mount "$work/env/{node}"

programs=()
for node in 0 1 2 3; do
    "$work/env/$node/bin/python" "$here/work.py" &
    programs+=($!)
done
for program in "${programs[@]}"; do
    wait "$program"
done

echo
dyad status
echo
dyad status --json | "$work/env/0/bin/python" -c 'import json, sys
read = sum(node["bytes_from_origin"] for node in json.load(sys.stdin)["nodes"])
print(f"The four nodes have read {read >> 20} MiB at the origin, which has {sys.argv[1]} MiB.")' "$(du -sm --apparent-size "$environment" | cut -f1)"
