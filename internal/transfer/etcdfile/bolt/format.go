// Package bolt reads and writes bbolt files, which are what etcd keeps its state in, as streams.
//
// The bbolt library does neither safely enough for files that come from outside. It maps the file and follows its
// offsets unchecked, so a damaged file crashes the process or sends it round a cycle, and every page read counts
// as resident memory. It writes only to a file, which for a snapshot would put a second copy of the state on the
// member's disk, unencrypted. Here a damaged file is an error, and memory does not grow with the file. The tests hold
// both directions to the library.
//
// Only what etcd uses is supported: buckets at the top level, in files from little-endian machines.
package bolt

import (
	"encoding/binary"
	"hash/fnv"
)

var le = binary.LittleEndian

// A page starts with its number (8 bytes), kind (2), count of elements (2), and count of further pages that it
// runs over (4). The elements follow, and then the keys and values, which they locate relative to themselves.
//
//	leaf element:   flags (4), offset (4), key size (4), value size (4)
//	branch element: offset (4), key size (4), child page (8)
const (
	pageHeaderSize = 16
	elementSize    = 16

	branchPage   = 0x01
	leafPage     = 0x02
	metaPage     = 0x04
	freelistPage = 0x10

	// bucketElement flags a leaf element whose value is a bucket: its root page (8 bytes), a sequence number (8)
	// and, if the root is zero, its one leaf page.
	bucketElement    = 0x01
	bucketHeaderSize = 16

	maxKeySize = 32768
)

// Pages 0 and 1 each hold a meta record. The one with the higher transaction number counts.
const (
	magic   = 0xED0CDAED
	version = 2

	metaMagic    = 0
	metaVersion  = 4
	metaPageSize = 8
	metaRoot     = 16
	metaFreelist = 32
	metaPages    = 40
	metaTx       = 48
	metaChecksum = 56
	metaSize     = 64
)

// HeadSize is how many of a file's first bytes Recognize needs.
const HeadSize = pageHeaderSize + 4

// Recognize reports whether head is the start of a bbolt file.
func Recognize(head []byte) bool {
	return len(head) >= HeadSize && le.Uint32(head[pageHeaderSize:]) == magic
}

func metaSum(meta []byte) uint64 {
	h := fnv.New64a()
	h.Write(meta[:metaChecksum])
	return h.Sum64()
}
