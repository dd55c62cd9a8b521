#!/bin/bash
# A batch job on n1 to n3.
. "$CHECKS"
steps() { squeue --noheader --steps --format=%j | grep -cx dyad; }

said=$(srun -n3 dyad start /dev/shm/alone 2>&1)
[[ $said == *'kills this service when step'*'group of one node, though the job has 3'* ]] || fail "srun dyad start: $said"
srun -n3 dyad stop

for round in 1 2; do
	says 0 '' dyad start --all /dev/shm/job
	says 0 '' dyad start --all /dev/shm/job
	same "the nodes" "$(column name)" 'n1 n2 n3'
	srun -N1 -n1 -w n2 dyad run -- sh -c "echo $round > /dev/shm/job/f"
	same "a step with every CPU" "$(srun -n12 dyad run -- cat /dev/shm/job/f | uniq -c | xargs)" "12 $round"
	says 0 '' dyad stop
	same "the steps after a stop" "$(steps)" 0
done

DYAD_START_ALL=yes dyad start /dev/shm/job
srun -N1 -n1 -w n3 dyad run -- sh -c 'echo 42 > /dev/shm/job/g'
same "a program with only LD_PRELOAD" "$(srun -n3 env DYAD_PATH_CONSUMER=/dev/shm/job LD_PRELOAD="$PREFIX/lib/libdyad_wrapper.so" cat /dev/shm/job/g | xargs)" '42 42 42'
same "Python" "$(srun -n3 env PYTHONPATH="$PREFIX/python" python3 -c 'import pydyad; d = pydyad.Dyad(); d.init_env(); print(len(d.status()["nodes"]))' | xargs)" '3 3 3'
dyad stop

srun -N1 -n1 -w n2 touch /dev/shm/blocked
says 1 'dyad: node n2: /dev/shm/blocked: cannot write*' dyad start --all /dev/shm/blocked
srun -N1 -n1 -w n3 dyad run -- sh -c 'echo 42 > /dev/shm/blocked/f'
same "the other nodes" "$(dyad run -- cat /dev/shm/blocked/f)" 42
says 0 '' dyad stop

says 1 'dyad: nodes n2, n3: cannot write to the group directory*DYAD_GROUP*' env DYAD_GROUP=/dev/shm/group dyad start --all /dev/shm/job
DYAD_GROUP=/dev/shm/group dyad stop

mkdir /dev/shm/tree
cp -R "$PREFIX/bin" /dev/shm/tree/
says 1 'dyad: nodes n2, n3: no service has started*' /dev/shm/tree/bin/dyad start --all -m tcp /dev/shm/job
dyad stop
