# builds: endings.c
ways='dup dup3 fcntl twice dup2-over close-range exit return _exit quick-exit destructor fork mapped exec exec-closes'
produce() { for way in $ways; do endings $way $way; done; }
consume() { for way in $ways; do echo "$way: $(cat $way)"; done; }
