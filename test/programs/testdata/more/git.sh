# needs: git
# publish: exit
# probes: absent names
export GIT_CONFIG_GLOBAL=/dev/null GIT_{AUTHOR,COMMITTER}_{NAME=a,EMAIL=a,DATE='1000000000 +0000'}
produce() { git init -q -b main repo; cd repo; seq 99 > f; git add f; git commit -qm one; git gc -q; seq 5 > g; git add g; git commit -qm two; }
consume() { git clone -q repo "$SCRATCH/clone"; cd "$SCRATCH/clone"; git log --stat; git fsck; }
