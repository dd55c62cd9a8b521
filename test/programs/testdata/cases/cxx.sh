# builds: streams.cpp
produce() { streams write "$D"; }
consume() { streams read "$D"; }
