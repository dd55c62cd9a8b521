#!/usr/bin/env bash
# write-state.sh PREFIX IMAGE has the release under PREFIX run a group of two
# nodes on a new ext4 file system, kills it, and packs that as IMAGE. It needs root.
set -euo pipefail
if [ $$ != 1 ]; then
	exec unshare --mount --net --uts --pid --fork --mount-proc \
		env -i PATH="$(realpath "$1")/bin:/usr/bin:/usr/sbin" bash "$0" "$(realpath "$1")" "$(realpath "$2")"
fi
preload=$1/lib/libdyad_wrapper.so image=$2 top=/run/release
hostname release
ip link set lo up
# The ledger records process IDs. These are above any that a test's new namespace reaches.
echo 20000 > /proc/sys/kernel/ns_last_pid
mount -t tmpfs tmpfs /run
truncate -s 96M /run/image
mkfs.ext4 -q -b 4096 -I 256 -N 256 -m 0 -O none,extent,filetype,sparse_super,large_file,extra_isize /run/image
mkdir $top
mount -o loop /run/image $top
cd $top
mkdir -m 700 group state origin
export DYAD_GROUP=$top/group DYAD_STATE_DIR=$top/state DYAD_LISTEN=lo

# on NODE COMMAND runs a shell command, preloaded, in the node's directory.
on() { DYAD_NODE=$1 env -C "$1" dyad run -- sh -ec "$2"; }
until_true() { until "$@"; do sleep 0.02; done; }

echo 'from the origin' > origin/loaded
for node in n0 n1; do DYAD_NODE=$node dyad start -m tcp --origin $top/origin $top/$node; done

on n0 'for name in original copied edited taken identical withdrawn renamed-from rewritten hard-linked; do echo "$name by n0" > $name; done
	chmod 640 original; touch -d @1000000000.123456789 original
	mkdir -p deep/er; echo "deep by n0" > deep/er/file; : > empty
	ln -s original link; ln -s deep/er/file copied-link; ln hard-linked hard-link; mv renamed-from renamed'
echo 'identical by n0' > n1/identical
echo 'never published' > n1/local
on n1 'cat copied edited identical withdrawn copied-link loaded; echo "taken by n1" > taken; for name in back withdrawing; do echo "$name by n1" > $name; done'
on n0 'rm withdrawn; cat back'
DYAD_NODE=n1 DYAD_PATH_CONSUMER=$top/n1 LD_PRELOAD=$preload sh -c 'echo "and by n1" >> n1/edited'
DYAD_KVS_NAMESPACE=second on n0 'echo "elsewhere by n0" > elsewhere'
DYAD_KVS_NAMESPACE=second on n1 'cat elsewhere'

# A file that is published while it has a writer may change under the same times.
{ echo 'by hand'; DYAD_NODE=n0 dyad publish n0/by-hand >&2; } > n0/by-hand
on n0 'exec 3> unfinished; echo part >&3; kill -9 $$' || true
on n0 'exec 3>> rewritten; echo part >&3; kill -9 $$' || true

export DYAD_NODE=n0
dyad run --out n0/sealed -- sh -c 'echo "sealed by n0" > n0/sealed/file'
dyad run --out n0/failed -- sh -c 'echo "failed by n0" > n0/failed/file; exit 7' || true
dyad run --out n0/half --writers 2 -- sh -c 'echo "half by n0" > n0/half/file'
on n0 'mkdir sealed-by-hand; echo "sealed by hand" > sealed-by-hand/file'
dyad seal n0/sealed-by-hand

# These still run when the group dies, each as a process group.
mapfile -t services < <(dyad status --json | jq '.nodes[].pid')
set -m
on n0 'exec 3> open; echo part >&3; : > /run/open; exec sleep 600' &
until_true test -e /run/open
for task in running orphaned; do
	dyad run --out n0/$task --publish=exit -- sh -c "echo held > n0/$task/held; : > /run/$task; exec sleep 600" &
	[ $task = orphaned ] || echo $! > running.pid
	until_true test -e /run/$task
done

# Only a fetch of 64 MiB or more resumes. Zeros keep the image small, and a slow link lets it be caught.
for mib in $(seq 0 64); do echo "MiB $mib" | dd of=n0/large bs=1M seek="$mib" status=none; done
dyad publish n0/large
tc qdisc add dev lo root tbf rate 80mbit burst 1mb latency 100ms
on n1 'cat large > /dev/null' &
until_true grep -aq '"arrived":[1-9]' state/*-n1/ledger

# n0 holds the catalog, so only the ledger of n1 learns of this removal.
kill -STOP "${services[0]}"
DYAD_NODE=n1 DYAD_ASYNC_PUBLISH=1 DYAD_PATH_PRODUCER=$top/n1 LD_PRELOAD=$preload rm n1/withdrawing

# The services are frozen first, so that none sees anything die.
kill -STOP "${services[1]}"
kill -KILL "${services[@]}"
for job in $(jobs -p); do kill -KILL -- "-$job"; done
wait
rm state/*/log
cd /
fstrim $top
until_true umount $top
bzip2 < /run/image > "$image"
