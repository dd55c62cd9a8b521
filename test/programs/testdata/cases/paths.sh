names=('a b' a a.b .x 文件 $'\xff' $'new\nline' -- 'x (deleted)' "$(printf 'n%.0s' {1..255})")
produce() {
    mkdir d
    for name in "${names[@]}"; do echo "$name" > "./$name"; done
    echo dots > d/../d//dots
    ln -s "$D" "$SCRATCH/link"; echo linked > "$SCRATCH/link/linked"
    ln -s "$D/pointed" "$SCRATCH/pointer"; echo pointed > "$SCRATCH/pointer"
    mkdir e; cd d; echo moved > moved; echo up > ../up; echo e > ../e/f
}
consume() {
    cat e/../up
    for name in "${names[@]}"; do cat "./$name"; done
    ln -s "$D" "$SCRATCH/link"; cat "$SCRATCH/link/linked"
    ln -s "$D/pointed" "$SCRATCH/pointer"; cat "$SCRATCH/pointer"
    cd d; cat ../d//dots ./moved; cd /; cat "${D#/}/e/f"
}
