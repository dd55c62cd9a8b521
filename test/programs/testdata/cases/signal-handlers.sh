# builds: workers.c
produce() { workers threads write "$D"; }
consume() { workers signals read "$D"; }
