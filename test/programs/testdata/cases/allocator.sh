# builds: allocator.c
produce() { echo settings > f; }
consume() { SETTINGS=$D/f allocator; }
