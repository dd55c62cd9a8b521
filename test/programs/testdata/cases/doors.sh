# builds: doors.c
# publish: exit
produce() { doors write "$D"; }
consume() { doors read "$D"; }
