package mount

// This file decides which inode a name stands for. Most requests name only an inode,
// so one that came to stand for another file would lead them there. Equal numbers on the
// disk do not make two files the same: ext4 and XFS give a removed file's to the next.

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// enter returns the inode of a name, and counts one lookup of it.
func (x *inodes) enter(parent *inode, name string, d *description) *inode {
	x.mu.Lock()
	defer x.mu.Unlock()
	n := x.findByDisk(parent, name, d)
	if n == nil {
		n = parent.findByName(name, d)
	}
	if n == nil {
		n = x.add(parent.predecessor(name), d)
	}
	if n.lookups++; n.kind == d.kind {
		n.attr, n.disk = d.attr, d.disk
	}
	x.place(n, parent, name)
	return n
}

// findByDisk returns the inode of the same file on the disk, or nil. It needs mu, and may release it meanwhile.
func (x *inodes) findByDisk(parent *inode, name string, d *description) *inode {
	for {
		n := x.byDisk[d.disk]
		// A copy that was opened for writing stays one file with its other descriptors.
		if n == nil || !n.hasTypeOf(d) || d.kind != onDisk && n.opens == 0 {
			return nil
		} else if n.parent == parent && n.name == name && name != "" {
			return n
		}
		x.mu.Unlock()
		same := x.isSameFile(n, parent, name, d)
		if x.mu.Lock(); x.byDisk[d.disk] != n {
			continue
		} else if same {
			return n
		}
		return nil
	}
}

func (n *inode) hasTypeOf(d *description) bool {
	return n.attr.Mode&unix.S_IFMT == d.attr.Mode&unix.S_IFMT
}

// isSameFile reports whether an inode leads to the file that was found under another name. It holds that file open meanwhile.
func (x *inodes) isSameFile(n, parent *inode, name string, d *description) bool {
	if !d.held {
		dir, err := x.path(parent)
		if err != nil {
			return false
		}
		file, err := openFile(dir+"/"+name, unix.O_PATH, 0)
		if err != nil {
			return false
		}
		defer file.Close()
		if now, _ := describeFile(file); now.disk != d.disk {
			return false
		}
	}
	v := x.view(n)
	if anchor := v.anchor(); anchor != nil {
		if open, err := describeFile(anchor); err == nil {
			return open.disk == d.disk
		}
	}
	path, err := x.path(n)
	return err == nil && hasNumber(path, d.disk)
}

// hasNumber reports whether what is at a path has a number on the disk.
func hasNumber(path string, number uint64) bool {
	var st unix.Stat_t
	return unix.Lstat(path, &st) == nil && st.Ino == number
}

// findByName returns a directory's child if that is still what is described, or nil. It needs mu.
func (n *inode) findByName(name string, d *description) *inode {
	switch named := n.children[name]; {
	case named == nil || named.kind != d.kind:
	case d.kind == version && named.version == d.version, d.kind == directory && named.disk == d.disk,
		d.kind == originDir, d.kind == link && named.disk == d.disk && named.text == d.text:
		return named
	}
	return nil
}

// predecessor returns the inode that a directory's name has had so far, or nil. It needs mu.
func (n *inode) predecessor(name string) *inode {
	named := n.children[name]
	if last := n.forgotten; last != nil && last.name == name {
		named, n.forgotten = cmp.Or(named, last), nil
	}
	return named
}

// add makes an inode for a name, which had the one given, if any. It needs mu.
func (x *inodes) add(named *inode, d *description) *inode {
	x.last++
	n := &inode{id: x.last, number: x.last, text: d.text, kind: d.kind, attr: d.attr}
	switch {
	case d.kind == onDisk || d.kind == directory || d.kind == originDir:
		n.number = d.disk | diskNumbers
	case d.kind == version && named != nil && named.kind == version && named.opens == 0:
		// Programs expect a file to keep its number when it gets another mode.
		n.number = named.number
	}
	if x.byID[n.id] = n; d.kind == version {
		n.version = d.version
	} else if alike := x.byDisk[d.disk]; d.kind == onDisk && (alike == nil || alike.file == nil && alike.writing == nil || d.held) {
		// Otherwise an open file has the number by now, and the description is out of date.
		x.byDisk[d.disk] = n
	}
	return n
}
