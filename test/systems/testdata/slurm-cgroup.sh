# On the login node of a cluster that tracks processes with cgroups. $1 is a job that prints 42.
. "$(dirname "$0")/checks.sh"
services() { pgrep -fc 'dyad serve'; }
none() { [ "$(services)" = 0 ]; }
sbatch --quiet --wait --nodes=3 --output=out "$1"
same "the job" "$(cat out)" 42

sbatch --quiet --wait --nodes=3 --output=out --wrap='srun dyad start -m tcp /dev/shm/x; sleep 3; pgrep -fc "[d]yad serve"'
same "the services that a step leaves behind" "$(tail -n 1 out)" 0

sbatch --quiet --wait --nodes=3 --output=out --wrap='dyad start --all -m tcp /dev/shm/x; srun true; pgrep -fc "[d]yad serve"'
same "the services of --all" "$(cat out)" 3
eventually none
