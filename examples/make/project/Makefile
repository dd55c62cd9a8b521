# make runs on node 0, and each recipe on its target's NODE.
SHELL = on
.SHELLFLAGS = $(NODE) sh -ec
NODE = 0
out/tabulate out/orbit.o out/report: private NODE = 1
out/planets.inc out/liborbit.a out/report.txt clean: private NODE = 2

.DELETE_ON_ERROR:
.PHONY: clean

out/report.txt: out/report
	out/report > $@

out/report: out/report.o out/liborbit.a
	cc -o $@ $< -Lout -lorbit -lm

out/liborbit.a: out/orbit.o
	ar rcsD $@ $^

# With -I. the compiler looks here first for every system header.
out/%.o: %.c orbit.h | out
	cc -I. -c -o $@ $<

out/report.o: out/planets.inc

out/planets.inc: planets.txt out/tabulate
	out/tabulate < $< > $@

out/tabulate: tabulate.c | out
	cc -I. -o $@ $<

out:
	mkdir $@

clean:
	rm -r out
