# needs: zsh
produce() { zsh -fc 'mkdir d; seq 9 > a > d/b; print text > c'; }
consume() { zsh -fc 'print $(<c); print -l **/*(.); cat a d/b'; }
