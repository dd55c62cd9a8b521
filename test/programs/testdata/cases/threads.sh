# builds: workers.c
produce() { workers threads write "$D"; }
consume() { workers threads read "$D"; }
