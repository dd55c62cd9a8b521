# needs: perl
produce() { perl -e 'mkdir "d"; open F, ">", "d/f"; print F "x" x 9999; close F; open M, ">M.pm"; print M "sub m7 { 7 } 1;"; system "seq 3 > child"'; }
consume() { perl -I. -le 'require M; print m7(); print -s "d/f"; print for glob "* d/*"; open F, "child"; print <F>'; }
