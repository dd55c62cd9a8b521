# builds: records.f90
produce() { records write; }
consume() { records read; }
