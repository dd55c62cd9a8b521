#!/bin/sh
# submit.sh NODE SCRIPT stands for sbatch: it starts the script on the node, and returns.
# Real nodes would all use one path. Here each has its own, which the script must name.
set -eu
script=$(sed "s|$(pwd -P)|$NODES/$1|g" "$2")
on "$1" sh -c "$script" >&2 &
echo $!
