# On three hosts: files go over tcp at the first try, also with --listen NETWORK.
. "$(dirname "$0")/checks.sh"
crosses_first() {
	local counter=/sys/class/net/$FIRST/statistics/rx_bytes file=$dir/$RANDOM
	local before=$(<"$counter")
	flux exec -r 2 dyad run -- sh -c "head -c 5000000 /dev/urandom > $file" && dyad fetch "$file"
	(($(<"$counter") - before >= 5000000))
}
for flags in '' '-m tcp' '--listen 10.88.0.0/24'; do
	dir=$(mktemp -d -p /dev/shm)
	says 0 '' dyad start $flags "$dir"
	flux exec -r 2 dyad run -- sh -c "echo 42 > $dir/f"
	same "the file" "$(flux exec -r 0,1 dyad run -- cat "$dir/f" | xargs)" '42 42'
	same "the modes in use" "$(column dtl)" 'tcp tcp tcp'
	same "the retries" "$(column retries)" '0 0 0'
	if [ "${CARRIER:-}" = joined ] && [[ $flags != --listen* ]]; then eventually crosses_first; fi
	says 0 '' dyad stop
done
same "the fallbacks" "$(flux exec sh -c 'cat "${FLUX_URI#local://}.dyad/log"' | grep -c 'falling back')" 0
