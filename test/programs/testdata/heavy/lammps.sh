# needs: lmp
# publish: exit
produce() { lmp -log none -screen none <<'END'
lattice fcc 0.8442
region box block 0 4 0 4 0 4
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.44 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
dump 1 all atom 20 frame.*.dump
dump 2 all xyz 20 all.xyz
restart 50 state.*.restart
run 100
END
}
consume() {
    lmp -log none <<'END' | grep '^energy'
read_restart state.100.restart
read_dump frame.60.dump 60 x y z
run 0
print "energy $(pe)"
END
    cksum frame.*.dump all.xyz
}
