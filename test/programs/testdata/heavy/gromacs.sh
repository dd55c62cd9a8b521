# needs: gmx
# publish: exit
# probes: absent names
quietly() { gmx -quiet "$@" > "$SCRATCH/log" 2>&1 || { cat "$SCRATCH/log" >&2; false; }; }
produce() {
    quietly solvate -cs spc216.gro -box 2.1 -o water.gro
    printf '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n[ system ]\nwater\n[ molecules ]\nSOL %d\n' \
        "$(grep -c OW water.gro)" > topol.top
    printf 'nsteps = 50\nnstxout-compressed = 10\nrcoulomb = 0.9\nrvdw = 0.9\nld-seed = 1\n' > md.mdp
    quietly grompp -f md.mdp -c water.gro -o md.tpr -maxwarn 5
    quietly mdrun -deffnm md -nt 1 -reprod
}
consume() { echo 0 0 | quietly rms -s md.tpr -f md.xtc -o "$SCRATCH/rms.xvg"; grep -v '^#' "$SCRATCH/rms.xvg"; }
