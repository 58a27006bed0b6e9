package pebblestore

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/bits"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
)

// An sstable begins with its blocks of rows, each followed by its compression (1) and a checksum (4). This file finds
// them by those checksums alone, so a damaged index or footer costs no row.

// A block of rows, once it is decompressed, begins with the length of its longest key (4), a version (1), the number
// of its columns (2) and of its rows (4), and each column's type (1) and offset (4).
const (
	signatureAt  = 4
	rowCountAt   = 7
	lastColumnAt = rowCountAt + 4 + 7*5 - 4
	// signatureWithin is how far compression can move the signature.
	signatureWithin = 16
	// minSearchBytes covers a block of the index, whose length nothing tells.
	minSearchBytes = 16 * blockBytes
)

var (
	// rowsSignature is version 1 with seven columns.
	rowsSignature = []byte{1, 7}
	keySchema     = colblk.DefaultKeySchema(pebble.DefaultComparer, 16)
)

// entry is a row, or its deletion, as one sstable has it.
type entry struct {
	key, value []byte
	sequence   pebble.SeqNum
	deleted    bool
}

func isCompression(b byte) bool {
	c := block.CompressionIndicator(b)
	return c == block.NoCompressionIndicator || c == block.SnappyCompressionIndicator || c == block.MinLZCompressionIndicator
}

// maskedSum is the form in which Pebble stores a CRC-32C.
func maskedSum(crc uint32) uint32 { return bits.RotateLeft32(crc, -15) + 0xa282ead8 }

// looksLikeRows reports whether a block of rows may start here.
func looksLikeRows(data []byte) bool {
	return bytes.Contains(data[:min(len(data), signatureWithin)], rowsSignature)
}

// nextBlock returns the first offset after at where a block of rows may start, or the end of the file.
func nextBlock(file []byte, at int) int {
	for at = max(at+1, block.TrailerLen); at < len(file); at++ {
		if isCompression(file[at-block.TrailerLen]) && looksLikeRows(file[at:]) {
			return at
		}
	}
	return len(file)
}

// longestBlock bounds the block at the start of data, by each length that its first bytes could stand for.
func longestBlock(data []byte) int {
	if len(data) <= minSearchBytes {
		return len(data)
	}
	longest, _ := binary.Uvarint(bytes.TrimPrefix(data, []byte{0})) // MinLZ puts a zero before Snappy's length
	if bytes.HasPrefix(data[signatureAt:], rowsSignature) {
		le := binary.LittleEndian
		longest = max(longest, uint64(le.Uint32(data[lastColumnAt:]))+uint64(le.Uint32(data[rowCountAt:])))
	}
	return int(min(longest, uint64(len(data)-minSearchBytes))) + minSearchBytes
}

// findBlock returns the length, with its trailer, of the intact block at the start of data, or zero. A block of
// another kind than rows has no entries.
func findBlock(data []byte) (length int, entries []entry) {
	data = data[:longestBlock(data)]
	var crc uint32
	summed := 0
	for i := 1; i+block.TrailerLen <= len(data); i++ {
		if !isCompression(data[i]) {
			continue
		}
		crc, summed = crc32.Update(crc, castagnoli, data[summed:i+1]), i+1
		if maskedSum(crc) != binary.LittleEndian.Uint32(data[i+1:]) {
			continue
		}
		// A checksum that matches by chance cuts a block short, and then that does not decode.
		if entries, ok := decodeBlock(data[:i+block.TrailerLen]); ok {
			return i + block.TrailerLen, entries
		}
	}
	return 0, nil
}

// decodeBlock checks a block with its trailer, and returns entries that share no memory with it.
func decodeBlock(stored []byte) (entries []entry, ok bool) {
	end := len(stored) - block.TrailerLen
	if maskedSum(crc32.Checksum(stored[:end+1], castagnoli)) != binary.LittleEndian.Uint32(stored[end+1:]) {
		return nil, false
	}
	data, err := decompress(block.CompressionIndicator(stored[end]), stored[:end])
	switch {
	case err != nil || len(data) < rowCountAt:
		return nil, false
	case !bytes.HasPrefix(data[signatureAt:], rowsSignature):
		return nil, true
	case len(data) < lastColumnAt+4 || uint64(binary.LittleEndian.Uint32(data[lastColumnAt:])) >= uint64(len(data)):
		return nil, false
	}
	defer func() { ok = recover() == nil && ok }() // how Pebble's decoder reports a block that is not one
	var decoder colblk.DataBlockDecoder
	var it colblk.DataBlockIter
	decoder.Init(&keySchema, data)
	it.InitOnce(&keySchema, pebble.DefaultComparer, nil)
	if it.Init(&decoder, block.NoTransforms) != nil {
		return nil, false
	}
	for kv := it.First(); kv != nil; kv = it.Next() {
		kind := kv.Kind()
		entries = append(entries, entry{
			key: bytes.Clone(kv.K.UserKey), value: kv.InPlaceValue(), sequence: kv.SeqNum(),
			deleted: kind != pebble.InternalKeyKindSet && kind != pebble.InternalKeyKindSetWithDelete,
		})
	}
	return entries, len(entries) > 0
}

// decompress returns a new allocation, which is aligned as the decoder needs.
func decompress(compression block.CompressionIndicator, stored []byte) ([]byte, error) {
	if compression == block.NoCompressionIndicator {
		return bytes.Clone(stored), nil
	}
	length, err := block.DecompressedLen(compression, stored)
	if err != nil {
		return nil, err
	}
	data := make([]byte, length)
	return data, block.DecompressInto(compression, stored, data)
}
