//go:build !amd64 && !ppc64le

package mount

const (
	// openCall matches no system call.
	openCall = -2
	// renameatCall is that of arm64, which package unix does not name for every architecture.
	renameatCall = 38
)

var olderChangingCalls = []int{renameatCall}
