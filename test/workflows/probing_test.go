package workflows

import (
	"testing"

	"dyad/test/harness"
)

// Each of these programs opens names that never come.

func TestBwaProbesForOtherIndexes(t *testing.T) {
	harness.NeedProgram(t, "bwa")
	simulate := harness.NeedPython(t) + " '" + harness.Source(t, "examples/snakemake/simulate.py") + "'"
	asInOneDirectory(t,
		step{0, simulate + " data; bwa index data/genome.fa"},
		step{1, "bwa mem data/genome.fa data/a.fastq.gz > a.sam"},
		step{0, "grep -c chr1 a.sam; cksum a.sam"})
}

func TestTheCompilerProbesForHeadersAndLibraries(t *testing.T) {
	harness.NeedProgram(t, "cc")
	asInOneDirectory(t,
		step{0, `echo '#define ANSWER "42"' > answer.h
			printf '#include <%s.h>\n' answer stdio > main.c
			echo 'int main(void) { puts(ANSWER); }' >> main.c`},
		step{1, "cc -I. -L. -o main main.c -lm"},
		step{0, "./main"})
}

func TestPythonProbesInAVenv(t *testing.T) {
	asInOneDirectory(t,
		step{0, harness.NeedPython(t, "venv") + " -m venv --without-pip env"},
		step{1, `cd env/lib/python*/site-packages; echo 'value = 42' > answer.py`},
		step{0, "env/bin/python3 -c 'import answer; print(answer.value)'"},
		step{1, "env/bin/python -c 'import answer, os, sys; print(answer.value, os.path.relpath(sys.prefix))'"})
}
