# A user's mount on a kernel that lets only a process's ancestors look into it.
. "$(dirname "$0")/checks.sh"
top=$(mktemp -d)
export DYAD_STATE_DIR=$top/state
for node in a b; do DYAD_NODE=$node dyad start --posix -m tcp "$top/data-$node" || exit; done
export DYAD_NODE=a DYAD_TIMEOUT=60
trap 'dyad stop; rm -rf "$top"' EXIT
cd "$top" && dyad mount "$top/{node}" || exit

DYAD_NODE=b dyad run --in b/d -- /busybox sh -c 'mkdir b/d/own && echo mine > b/d/own/f && cat b/d/f' >got 2>&1 &
until [ -e a/d/own/f ] || ! kill -0 $!; do sleep 0.2; done
dyad run --out a/d -- /busybox sh -c '(echo one; sh -c "echo two") > a/d/f'
wait $!
same "a reader that also creates" "$?: $(xargs <got) $(cat a/d/own/f)" '0: one two mine'

{ sh -c 'exec > a/killed; echo part; kill -KILL $$'; } 2>/dev/null
same "what is published" "$(ls b)" d
same "a creation without dyad run" "$(DYAD_STREAM='*.log' mkdir a/x.log 2>&1 | grep -c 'hides this program')" 1
