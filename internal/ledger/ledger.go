// Package ledger remembers, across restarts of a node's service, what was
// begun, published and copied there. It is a set of tables in memory, whose
// changes are appended to a file before they take effect. The file is not
// synced: it outlives the service, and like the files that it describes it
// need not outlive the machine.
package ledger

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dyad/internal/journal"
	"dyad/internal/wire"
)

// format is the version of the file, which its first record states. Version 2
// adds a Held record without a Holder, and notes on a file's writers. Version 3
// adds records of directories, the flag Linked, and notes on edits and renames.
// Version 4 adds tables of replicas, and notes on rules and disks. A file of an
// earlier version reads the same.
const format = 4

// The kinds of record in the file.
const (
	kindFormat = iota + 1
	kindPut
	kindDelete
	kindNote
)

// slack is how many outdated records the file may always hold.
const slack = 1 << 14

// Ledger is safe for concurrent use.
type Ledger struct {
	path   string
	cached atomic.Int64

	mu            sync.RWMutex
	file          *tail
	written, live int
	tables        map[[2]string]*Table
	notes         map[string]string
	record, frame []byte
}

// Open reads a ledger, or starts one, and says how many damaged bytes it skipped.
func Open(path string) (l *Ledger, skipped int64, err error) {
	if l, skipped, err = Read(path); err != nil {
		return nil, 0, err
	}
	if err = l.rewrite(); err != nil {
		return nil, 0, fmt.Errorf("the ledger %s: %w", path, err)
	}
	return l, skipped, nil
}

// Read is Open for a ledger that is another's, and so stays as it is.
func Read(path string) (l *Ledger, skipped int64, err error) {
	l = &Ledger{path: path, tables: map[[2]string]*Table{}, notes: map[string]string{}}
	file, err := os.Open(path)
	if err == nil {
		skipped, err = journal.Scan(file, l.replay)
		file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, 0, fmt.Errorf("the ledger %s: %w", path, err)
	}
	return l, skipped, nil
}

func (l *Ledger) replay(record []byte) error {
	in := wire.NewReader(record)
	switch kind := in.Byte(); kind {
	case kindFormat:
		if version := in.Number(); version < 1 || version > format {
			return fmt.Errorf("it is of format %d, and this release reads up to %d: use the release that wrote it", version, format)
		}
	case kindNote:
		if key, value := in.Text(), in.Text(); in.Err() == nil {
			l.setNote(key, value)
		}
	case kindPut, kindDelete:
		namespace, root, name := in.Text(), in.Text(), in.Text()
		var r *Record
		if kind == kindPut {
			read := readRecord(&in)
			r = &read
		}
		if in.Err() == nil {
			l.table(namespace, root).set(name, r)
		}
	}
	return nil
}

// rewrite replaces the file by one without outdated records.
func (l *Ledger) rewrite() error {
	file, err := os.OpenFile(l.path+".new", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	out, size := bufio.NewWriterSize(file, 256<<10), 0
	var record, frame []byte
	emit := func() {
		frame = journal.Append(frame[:0], record)
		size += len(frame)
		_, _ = out.Write(frame)
	}
	record = wire.AppendNumber([]byte{kindFormat}, format)
	emit()
	for key, value := range l.notes {
		record = appendNote(record[:0], key, value)
		emit()
	}
	for _, t := range l.tables {
		for name, r := range t.records.all {
			record = t.appendChange(record[:0], name, r)
			emit()
		}
	}
	fd := -1
	if err = out.Flush(); err == nil {
		fd, err = unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err == nil {
		if err = os.Rename(file.Name(), l.path); err != nil {
			unix.Close(fd)
		}
	}
	if err != nil {
		os.Remove(file.Name())
		return err
	}
	if l.file != nil {
		l.file.close()
	}
	l.file, l.written = &tail{fd: fd, size: int64(size)}, l.live
	return nil
}

// write appends l.record.
func (l *Ledger) write() error {
	if l.file == nil {
		return fs.ErrClosed
	}
	// If there is no room for a second file, the first goes on growing.
	if l.written > 3*l.live+slack && l.rewrite() != nil {
		l.written = l.live
	}
	l.frame = journal.Append(l.frame[:0], l.record)
	if err := l.file.append(l.frame); err != nil {
		return fmt.Errorf("cannot write the ledger %s: %w", l.path, err)
	}
	l.written++
	return nil
}

// CachedBytes is the size of the Cached files of all tables that are not exempt.
func (l *Ledger) CachedBytes() int64 { return l.cached.Load() }

func appendNote(b []byte, key, value string) []byte {
	return wire.AppendText(wire.AppendText(append(b, kindNote), key), value)
}

func (l *Ledger) setNote(key, value string) {
	l.live -= len(l.notes)
	if l.notes[key] = value; value == "" {
		delete(l.notes, key)
	}
	l.live += len(l.notes)
}

// SetNote keeps a fact that is not about one file. An empty value removes it.
func (l *Ledger) SetNote(key, value string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.notes[key] == value {
		return nil
	}
	l.record = appendNote(l.record[:0], key, value)
	err := l.write()
	if err == nil {
		l.setNote(key, value)
	}
	return err
}

// Note returns what SetNote kept.
func (l *Ledger) Note(key string) string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.notes[key]
}

// Notes returns the notes whose keys start with prefix.
func (l *Ledger) Notes(prefix string) map[string]string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	notes := map[string]string{}
	for key, value := range l.notes {
		if strings.HasPrefix(key, prefix) {
			notes[key] = value
		}
	}
	return notes
}

// Close makes later changes fail.
func (l *Ledger) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		l.file.close()
		l.file = nil
	}
}
