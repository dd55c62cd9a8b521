# needs: ksh
produce() { ksh -c 'seq 9 > a; print text > b; (print sub > c)'; }
consume() { ksh -c 'print $(<b); print *; cat a c'; }
