# needs: rclone
export RCLONE_CONFIG=/dev/null
produce() {
    mkdir -p "$SCRATCH/tree/sub"; seq 10 > "$SCRATCH/tree/a"; seq 900000 > "$SCRATCH/tree/sub/b"; : > "$SCRATCH/tree/empty"
    touch -d @1000000000 "$SCRATCH/tree/a"
    rclone copy "$SCRATCH/tree" tree; rclone moveto tree/a tree/sub/a; rclone check -q --one-way "$SCRATCH/tree/sub" tree/sub
}
consume() { rclone copy tree "$SCRATCH/copy"; rclone md5sum "$SCRATCH/copy" | sort; rclone lsl tree --include a; rclone size tree; }
