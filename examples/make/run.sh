#!/usr/bin/env bash
# make -j builds a C program with its recipes on three nodes. One fails half-way,
# and make must remove what it wrote, and later pick up from there.
#
#   examples/make/run.sh [--flux] [PREFIX]      after make
. "$(dirname "$0")/../nodes/compare.sh"
need make cc ar

# Recipes end in any order.
build() { on 0 make -j3 "$@" 2>&1 | sort; }
list() { on "$1" sh -c 'find . -mindepth 1 -type d | sort; find . -type f | sort | xargs cksum'; }

workflow() {
    on 0 cp -R "$here/project/." .

    echo "== With a bad line in planets.txt, node 2 fails half-way through planets.inc"
    on 1 sh -c 'echo "Pluto unknown" >> planets.txt'
    build --keep-going || echo "make exited $?"
    list 1

    echo "== A second make does not take the half for the whole"
    build || echo "make exited $?"

    echo "== Node 1 takes the line out, and make goes on"
    on 1 sed -i /Pluto/d planets.txt
    build
    on 0 cat out/report.txt
    build

    echo "== Node 2 changes a header, and make rebuilds what depends on it"
    on 2 sed -i s/365.25/360/ orbit.h
    build
    on 0 cat out/report.txt
    list 2

    echo "== make clean leaves the sources, as each node sees it"
    build clean
    for node in 0 1 2; do list $node; done
}
compare workflow
