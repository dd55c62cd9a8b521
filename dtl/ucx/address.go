//go:build ucx

package ucx

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"strings"

	"github.com/zeebo/xxh3"
)

const addressPrefix = "ucx1:"

// address holds two of a worker's addresses. UCX would use shared memory
// between network namespaces, but it wakes a sleeping peer through an abstract
// socket, which does not cross them. So only a peer in the same place dials
// the address that includes shared memory.
type address struct {
	place               uint64
	everywhere, network []byte
}

// thisPlace identifies the running kernel, the network namespace and the user.
func thisPlace() uint64 {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/net")
	return xxh3.HashString(fmt.Sprint(string(boot), namespace, os.Getuid()))
}

func (a address) from(place uint64) []byte {
	if a.place == place {
		return a.everywhere
	}
	return a.network
}

// String adds a checksum, because UCX does not check what it unpacks.
func (a address) String() string {
	p := binary.LittleEndian.AppendUint64(make([]byte, 4), a.place)
	p = binary.LittleEndian.AppendUint32(p, uint32(len(a.everywhere)))
	p = append(append(p, a.everywhere...), a.network...)
	binary.LittleEndian.PutUint32(p, crc32.ChecksumIEEE(p[4:]))
	return addressPrefix + base64.RawURLEncoding.EncodeToString(p)
}

func parseAddress(text string) (address, error) {
	encoded, ok := strings.CutPrefix(text, addressPrefix)
	p, err := base64.RawURLEncoding.DecodeString(encoded)
	if ok && err == nil && len(p) > 16 && binary.LittleEndian.Uint32(p) == crc32.ChecksumIEEE(p[4:]) {
		if n, both := int64(binary.LittleEndian.Uint32(p[12:])), p[16:]; n > 0 && n < int64(len(both)) {
			return address{binary.LittleEndian.Uint64(p[4:]), both[:n], both[n:]}, nil
		}
	}
	return address{}, fmt.Errorf("%.40q is not a UCX address", text)
}
