# fetches: nothing
produce() { mkdir -p a/b c; seq 10 > one; seq 2000 > a/two; seq 3 > a/b/three; seq 4 > c/.hidden; ln -s a/two link; }
consume() {
    ls; ls -RA; ls -l a/b one link | awk '!/^total/ { print $1, $2, $5, $9, $11 }'
    find . \( -type d -printf '%p\n' -o -printf '%p %y %s %m\n' \) | sort
    stat -c '%n %s %F' a/b/three; echo * */*; test -s a/two; test ! -e absent
    du -b a/two; realpath link; (cd a/b; ls)
}
