# Before Linux 6.15: a static writer ($1) that ends well is published, and one that does not is not.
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
