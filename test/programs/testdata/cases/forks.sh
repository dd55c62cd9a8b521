# builds: workers.c
produce() { workers threads write "$D"; }
consume() { workers forks read "$D"; }
