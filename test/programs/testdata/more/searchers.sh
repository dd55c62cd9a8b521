# needs: rg fdfind
# probes: absent names
produce() { mkdir -p a/b; seq 100 > a/b/f; seq 50 > g; seq 20 > a/h; }
consume() { fdfind | sort; rg -c 7 . | sort; grep -rc 1 . | sort; }
