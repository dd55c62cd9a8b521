# needs: gawk
produce() { seq 1000 | gawk '{ print > "part" $1 % 5 }'; }
consume() { gawk '{ sum[FILENAME] += $1 } END { print sum["part0"], sum["part4"] }' part0 part4; }
