package store

// A new mode or time makes a new version of the same bytes. Programs such as zstd and
// tar set those just after the close, and a reader of the first version must not fail for it.

import "dyad/internal/mirror"

// maxTwins bounds the replaced versions that a Space remembers.
const maxTwins = 1 << 16

// content is equal for versions with the same bytes.
type content struct {
	size int64
	sum  uint64
}

func contentOf(e *mirror.Entry) (content, bool) {
	return content{e.Size, e.Sum}, e.Kind == mirror.File && e.Flags&mirror.Summed != 0
}

// SameBytes reports whether two entries are known to be of the same bytes.
func SameBytes(a, b *mirror.Entry) bool {
	first, firstKnown := contentOf(a)
	second, secondKnown := contentOf(b)
	return firstKnown && secondKnown && first == second
}

func (sp *Space) noteTwin(c *mirror.Change) {
	if SameBytes(&c.Replaced, &c.Entry) {
		old, _ := contentOf(&c.Replaced)
		sp.twins.Put(c.Replaced.Version, old)
	}
}

// HasBytesOf reports whether an entry is known to have the bytes of a version that has been replaced.
func (sp *Space) HasBytesOf(e *mirror.Entry, version uint64) bool {
	old, had := sp.twins.Get(version)
	now, has := contentOf(e)
	return had && has && now == old
}
