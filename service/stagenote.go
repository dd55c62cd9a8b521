package service

import (
	"encoding/json"
	"strings"
	"time"

	"dyad/internal/disk"
	"dyad/internal/ledger"
)

const (
	stagePrefix = "stage\x00"
	// resumeTime is how long a partly fetched file is kept after a restart:
	// as long as its reader waits for the service.
	resumeTime = 30 * time.Second
)

// stageNote is what the ledger keeps of a file under a temporary name.
type stageNote struct {
	Version uint64 `json:"version"`
	Arrived int64  `json:"arrived"`
	// Record is set once the file is complete and about to replace another.
	Record *ledger.Record `json:"record,omitempty"`
}

func stageKey(st *store, name string) string {
	return stagePrefix + st.Namespace + "\x00" + st.Root + "\x00" + name
}

func (n stageNote) String() string {
	text, _ := json.Marshal(n)
	return string(text)
}

func parseStageNote(text string) (n stageNote, ok bool) {
	ok = text != "" && json.Unmarshal([]byte(text), &n) == nil
	return n, ok
}

// recoverStages removes the temporary files of the last run, those that a
// reader may want to resume only after a while.
func (s *Service) recoverStages() {
	for key, text := range s.ledger.Notes(stagePrefix) {
		parts := strings.Split(key, "\x00")
		if len(parts) != 4 || parts[2] == "" {
			continue
		}
		sp, err := s.openSpace(parts[1])
		if err != nil {
			continue
		}
		st, name := sp.store(parts[2]), parts[3]
		note, _ := parseStageNote(text)
		if stamp, _ := disk.Lstat(st.path(name)); note.Record != nil && note.Record.Matches(stamp) {
			st.put(name, *note.Record)
		}
		clean := func() {
			st.mu.Lock()
			defer st.mu.Unlock()
			if st.flights[name] == nil {
				_ = disk.Remove(st.tempPath(name))
				_ = s.ledger.SetNote(key, "")
			}
		}
		if note.Arrived == 0 || note.Record != nil {
			clean()
			continue
		}
		s.spawn(func() {
			s.sleep(resumeTime)
			clean()
		})
	}
}
