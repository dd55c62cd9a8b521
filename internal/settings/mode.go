package settings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// The modes that take no protocol, and the stem of those that do.
const (
	TCP     = "tcp"
	UCX     = "ucx"
	Margo   = "margo"
	FluxRPC = "flux_rpc"
)

// Modes lists modes in order of preference, in lower case. None means auto.
type Modes []string

// ParseModes reads a mode or a list. A bare "margo" takes margoProtocol if
// that is set, and otherwise stays bare: any Margo protocol will do.
func ParseModes(text, margoProtocol string) (Modes, error) {
	var modes Modes
	words := strings.FieldsFunc(fold(text), func(r rune) bool { return r == ',' || r == ' ' })
	if len(words) == 0 || len(words) == 1 && words[0] == "auto" {
		return nil, nil
	}
	for _, word := range words {
		name, protocol, hasProtocol := strings.Cut(word, ":")
		name = strings.ReplaceAll(name, "-", "_")
		switch {
		case name == Margo && (!hasProtocol || protocol != ""):
			if protocol = cmp.Or(protocol, fold(margoProtocol)); protocol != "" {
				name += ":" + strings.TrimSuffix(protocol, "://")
			}
		case hasProtocol || name != TCP && name != UCX && name != FluxRPC:
			return nil, fmt.Errorf("unknown mode %q: use auto, or one or a list of tcp, ucx, margo, margo:PROTOCOL, flux_rpc", word)
		}
		if !slices.Contains(modes, name) {
			modes = append(modes, name)
		}
	}
	return modes, nil
}

// Modes reads DYAD_DTL_MODE and DYAD_MARGO_PROTO.
func (e Env) Modes() (Modes, error) {
	return Get(e, "DYAD_DTL_MODE", func(text string) (Modes, error) { return ParseModes(text, e["DYAD_MARGO_PROTO"]) })
}

func (m Modes) String() string { return cmp.Or(strings.Join(m, ","), "auto") }
