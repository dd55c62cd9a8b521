# What the scripts here have in common.
fail() { echo "FAIL $*" >&2; exit 1; }

# same WHAT GOT WANT
same() { [ "$2" = "$3" ] || fail "$1: got '$2', want '$3'"; }

# says STATUS PATTERN COMMAND... runs a command that must print one line, which matches.
says() {
	local said status
	said=$("${@:3}" 2>&1)
	status=$?
	[[ $status == "$1" && $said == $2 && $said != *$'\n'* ]] || fail "${*:3}: status $status: $said"
}

eventually() {
	for _ in $(seq 600); do
		"$@" && return
		sleep 0.1
	done
	fail "never: $*"
}

# column NAME prints a field of `dyad status` for each node.
column() { dyad status --json | sed -n "s/^ *\"$1\": \"\?\([^\",]*\).*/\1/p" | xargs; }
