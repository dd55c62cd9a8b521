# needs: tclsh
produce() { echo 'file mkdir d; set f [open d/f w]; puts $f text; close $f; file copy d/f g' | tclsh; }
consume() { echo 'puts [file size g]; puts [lsort [glob * d/*]]; puts [read [open d/f]]' | tclsh; }
