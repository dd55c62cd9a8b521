package local

import "strings"

// Cleaned is one record of the answer to CLEAN: something that would be removed.
type Cleaned struct {
	Node string
	// Path is only the name if the node is not running.
	Path string
}

// Append adds the encoded record to b.
func (c Cleaned) Append(b []byte) []byte {
	return append(append(append(append(b, c.Node...), 0), c.Path...), 0)
}

// ParseCleaned decodes the joined DATA frames of CLEAN.
func ParseCleaned(b []byte) (all []Cleaned, err error) {
	for rest := string(b); rest != ""; {
		var c Cleaned
		var whole bool
		c.Node, rest, _ = strings.Cut(rest, "\x00")
		if c.Path, rest, whole = strings.Cut(rest, "\x00"); !whole {
			return all, errPayload
		}
		all = append(all, c)
	}
	return all, nil
}
