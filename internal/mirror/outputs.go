package mirror

// FinishedOutputs returns the directories at or below top that were sealed or
// have failed, and that no task produces now.
func (m *Mirror) FinishedOutputs(top string) (dirs []string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for name, r := range m.view.rounds {
		if _, below := Below(top, name); below && !r.removed && len(r.running) == 0 {
			dirs = append(dirs, name)
		}
	}
	return dirs
}
