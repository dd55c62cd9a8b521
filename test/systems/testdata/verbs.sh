# In the guest: files cross rxe0 in each of the modes given, and faults there end well.
# DIRECTIONS and SIZES make the check longer.
. "$(dirname "$0")/checks.sh"
export DYAD_TIMEOUT=120
packets() { cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts; }
on() { DYAD_NODE=$1 $as "${@:2}"; }
pid() { sed -n 's/.*"pid":\([0-9]*\).*"started".*/\1/p' "$top"/state/*-"$1"/log; }

fresh() {
	top=$($as mktemp -d)
	export DYAD_GROUP=$top/group DYAD_STATE_DIR=$top/state
}
# In an IPC namespace of its own, b shares no memory with a.
start_b() { DYAD_NODE=b unshare --ipc $as dyad start "$@" "$top/b"; }

# move SIZE sets `sent` to the packets that a checked file took.
move() {
	$as sh -c 'head -c $0 /dev/urandom > $1' "$1" "$top/a/$1"
	on a dyad publish "$top/a/$1"
	sent=$(packets)
	on b dyad run -- cmp "$top/b/$1" - <"$top/a/$1" || fail "$1 bytes"
	sent=$(($(packets) - sent))
}

for mode in "$@"; do
	for direction in ${DIRECTIONS:-push}; do
		fresh
		# Left to itself, UCX takes the guest's emulated device for slower than TCP.
		[ "$mode" = ucx ] && export UCX_TLS=rc,ud || unset UCX_TLS
		says 0 '' on a dyad start -m "$mode" --direction "$direction" "$top/a"
		says 0 '' start_b -m "$mode" --direction "$direction"
		# auto goes on over TCP for as long as its test of the fabric takes.
		move 1
		[ "$mode" != auto ] || eventually eval 'move $((++n + 100000)); [ $sent -ge 97 ]'
		for size in ${SIZES:-4096 3000001}; do
			move "$size"
			[ $((sent * 1024)) -ge "$size" ] || fail "$mode $direction: $size bytes in only $sent packets"
			echo "$mode $direction: $size bytes in $sent packets"
		done

		# An append moves only its own block, and a stream crosses the device too.
		sent=$(packets)
		on a dyad run -- sh -c 'echo more >> $0' "$top/a/$size"
		on b dyad run -- cmp "$top/b/$size" - <"$top/a/$size" || fail "$mode $direction: an append"
		[ $((($(packets) - sent) * 1024)) -lt "$size" ] || fail "$mode $direction: an append moved the whole file"
		sent=$(packets)
		on b dyad run --stream grows -- sh -c 'exec < $0; : > $1; exec cmp - $2' "$top/b/grows" "$top/opened" "$top/a/$size" &
		on a dyad run -- sh -c 'exec > $0; until [ -e $1 ]; do sleep 0.1; done; cat $2' "$top/a/grows" "$top/opened" "$top/a/$size"
		wait $! || fail "$mode $direction: a stream"
		[ $((($(packets) - sent) * 1024)) -ge "$size" ] || fail "$mode $direction: the stream did not cross the device"

		echo lost >"$top/a/lost"
		on a dyad publish "$top/a/lost"
		kill -KILL "$(pid a)"
		says 1 '*lost*node a*' on b dyad fetch "$top/b/lost"
		on a dyad start -m "$mode" --direction "$direction" "$top/a"
		same "$mode: a file of the owner that came back" "$(on b dyad cat "$top/b/lost")" lost
		kill -0 "$(pid b)" || fail "$mode: the consumer's service died with the owner"
		on a dyad stop
	done
done

report=$(UCX_TLS=rc,ud dyad doctor) || fail "doctor: $report"
same "the tests of the device" "$(grep -c 'ok .* over rxe0:1' <<<"$report")" $(($# - 1))

# Root may lock any amount of memory.
unset UCX_TLS
chmod a+rw /dev/infiniband/*
as='prlimit --memlock=8388608 setpriv --reuid=65534 --regid=65534 --clear-groups'
cd /tmp && fresh
cp -R "$(dirname "$(command -v dyad)")"/../{bin,lib,libexec} "$top/"
PATH=$top/bin:$PATH
says 1 'dyad: node a: *too little locked memory*ulimit*' on a dyad start -m "${@: -1}" "$top/a"
says 0 'dyad: node a: auto goes on over tcp*too little locked memory*' on a dyad start "$top/a"
says 0 'dyad: node b: auto goes on over tcp*' start_b
move 3000001
same "the packets without locked memory" "$sent" 0
same "the warnings in the log" "$(grep -c '"warn"' "$top"/state/*-b/log)" 1
[[ $(on a dyad doctor) == *'FAIL  too little locked memory'* ]] || fail "doctor passes too little locked memory"
on a dyad stop

as=
ip link set net0 down
fresh
eventually grep -q DOWN /sys/class/infiniband/rxe0/ports/1/state
[[ $(dyad doctor) == *'rxe0:1 is down'* ]] || fail "doctor misses a port that is down"
says 0 '' on a dyad start "$top/a"
on a dyad stop
