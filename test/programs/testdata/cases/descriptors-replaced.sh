# builds: endings.c
# publish: exit
produce() { endings replace-all f; }
consume() { cat f; }
