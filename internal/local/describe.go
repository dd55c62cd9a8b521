package local

import "bytes"

const (
	// MaxDescribed is the most names that one DESCRIBE takes.
	MaxDescribed = 1024

	descriptionSize = 32
)

// Description is what DESCRIBE says of one name.
type Description struct {
	// Outcome is Published if the local file is the published version, Placeholder
	// if the node lacks that version, and zero if the name must be asked about alone.
	Outcome Outcome
	Version uint64
	Size    int64
	Mtime   int64
	Mode    uint32
	Owner   string
}

// AppendDescriptions adds the answer to DESCRIBE to b. The owners come last, so
// that a program that has no use for them can index the rest.
func AppendDescriptions(b []byte, all []Description) []byte {
	for _, d := range all {
		b = le.AppendUint64(b, d.Version)
		b = le.AppendUint64(b, uint64(d.Size))
		b = le.AppendUint64(b, uint64(d.Mtime))
		b = le.AppendUint32(b, d.Mode)
		b = le.AppendUint16(b, uint16(d.Outcome))
		b = le.AppendUint16(b, 0)
	}
	for _, d := range all {
		b = append(append(b, d.Owner...), 0)
	}
	return b
}

// ParseDescriptions decodes the answer to a DESCRIBE of count names.
func ParseDescriptions(b []byte, count int) ([]Description, error) {
	if count < 0 || count > len(b)/descriptionSize {
		return nil, errPayload
	}
	all, owners := make([]Description, count), b[count*descriptionSize:]
	for i := range all {
		owner, rest, ended := bytes.Cut(owners, []byte{0})
		if !ended {
			return nil, errPayload
		}
		r := b[i*descriptionSize:]
		all[i] = Description{Outcome(le.Uint16(r[28:])), le.Uint64(r), int64(le.Uint64(r[8:])), int64(le.Uint64(r[16:])),
			le.Uint32(r[24:]), string(owner)}
		owners = rest
	}
	return all, nil
}
