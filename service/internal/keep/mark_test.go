package keep

import (
	"fmt"
	"testing"
)

func FuzzParseMark(f *testing.F) {
	f.Add("1 7 8 9 10 -11")
	f.Add("2 7 8 9 10 11")
	f.Fuzz(func(t *testing.T, mark string) {
		version, sum, stamp := parseMark(mark)
		if v, s, st := parseMark(fmt.Sprintf(markFormat, version, sum, stamp.Inode, stamp.Size, stamp.Mtime)); v != version || s != sum || st != stamp {
			t.Errorf("%q does not survive being written again", mark)
		} else if version != 0 && mark[0] != '1' {
			t.Errorf("%q is of another format", mark)
		}
	})
}
