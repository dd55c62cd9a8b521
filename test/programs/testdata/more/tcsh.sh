# needs: tcsh
produce() { tcsh -fc 'seq 9 > a; echo text > b'; }
consume() { tcsh -fc 'cat < a; echo *; if (-e b) cat b'; }
