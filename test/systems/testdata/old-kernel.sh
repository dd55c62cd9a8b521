# Before Linux 6.15: a static writer ($1) that ends well is published, and one that does not is not.
# $2, if given, is a static busybox.
. "$(dirname "$0")/checks.sh"
top=$(mktemp -d)
export DYAD_STATE_DIR=$top/state
dyad start -m tcp "$top/d" || exit
trap 'dyad stop; rm -rf "$top"' EXIT
cd "$top/d" || exit
for ending in well fail kill; do
	mkdir $ending
	dyad run -- bash -c 'for n in {1..30}; do "$0" $1 > $1/$n; echo $?; done 2>/dev/null' "$1" $ending | sort -u >>../statuses
done
same "the statuses that the shell saw" "$(xargs <../statuses)" '0 3 137'
same "the files that ended well" "$(dyad ls well | wc -l)" 30
same "the others" "$(dyad ls fail; dyad ls kill)" ''

# A seal has every file: those of a static program, and of helpers whose end only their parent sees.
dyad run --out static -- bash -c 'for n in {1..10}; do "$0" well > static/$n; done' "$1"
same "the files of a task's static programs" "$?: $(dyad ls static | wc -l)" '0: 10'
if [ "${2-}" ]; then
	dyad run --out busybox -- bash -c 'for n in {1..10}; do "$0" echo $n > busybox/$n; done' "$2"
	same "those of busybox" "$?: $(dyad ls busybox | wc -l)" '0: 10'
fi
helpers='for n in {1..10}; do (exec >$0/$n; echo $n; kill -$0 $BASHPID); done 2>/dev/null; true'
dyad run --out TERM -- bash -c "$helpers" TERM
same "those of helpers that SIGTERM ended" "$?: $(dyad ls TERM | wc -l)" '0: 10'
dyad run --out KILL -- bash -c "$helpers" KILL
same "those of helpers that were killed" "$?: $(dyad ls KILL | wc -l)" '1: 0'
