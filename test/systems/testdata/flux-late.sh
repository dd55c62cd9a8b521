# In an instance of three ranks, of which only rank 0 has started.
. "$(dirname "$0")/checks.sh"
broker() { env -u FLUX_URI flux broker -Shostname="h$1" --config-path="$PWD/flux.toml" -Sbroker.quorum=1 -Stbon.topo=kary:0 "${@:2}"; }
if [ -z "${FLUX_URI:-}" ]; then
	# Only an instance from a configuration file starts without all its ranks.
	flux keygen cert
	cat >flux.toml <<-CONF
		[bootstrap]
		curve_cert = "$PWD/cert"
		hosts = [{ host = "h0", bind = "ipc://$PWD/tbon", connect = "ipc://$PWD/tbon" }, { host = "h[1-2]" }]
		[resource]
		noverify = true
		config = [{ hosts = "h[0-2]", cores = "0" }]
	CONF
	broker 0 bash "$0"
	exit
fi
# A broker takes commands before it has finished starting.
is_up() { flux exec -r "$1" flux uptime 2>/dev/null | grep -q ' run '; }
join() {
	broker "$1" &
	eventually is_up "$1"
}
says 0 'dyad: nodes 1 (*), 2 (*): the broker is down*' dyad start -m tcp "$PWD/{node}"
dyad run -- sh -c 'echo 42 > 0/f'
join 1
same "a command on a late rank" "$(flux exec -r 1 dyad run -- cat 1/f)" 42
join 2
preload=$(dirname "$(command -v dyad)")/../lib/libdyad_wrapper.so
same "a program on a late rank" "$(flux exec -r 2 env DYAD_PATH_CONSUMER=2 LD_PRELOAD="$preload" cat 2/f)" 42
same "the modes" "$(column mode)" 'tcp tcp tcp'
same "the directories" "$(column producer)" "$PWD/0 $PWD/1 $PWD/2"
flux overlay disconnect 2
says 0 'dyad: node 2 (*): the broker is down*' dyad stop
says 0 '*no service is running*' flux exec -r 1 sh -c '! dyad ls'
