package api

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/internal/state/kv"
)

const (
	// A value that takes this long to read came from the disk itself, and not from the operating system's cache.
	diskLatency = 50 * time.Microsecond
	// gatherParts is also the most reads that one call has waiting for the disk.
	gatherParts   = 16
	minGatherKeys = 2 * gatherParts
)

// appendKeys is keys.AppendTo, for values that may lie all over the disk. Once reads prove to take longer than slow,
// they overlap. Until then they use one processor, as a turn among the scans allows.
func appendKeys(b []byte, keys *kv.Selection, slow time.Duration) ([]byte, error) {
	if !keys.OnDisk() || keys.Len() < minGatherKeys {
		return keys.AppendTo(b)
	}
	b = slices.Grow(b, keys.Size())
	var reads errgroup.Group
	reads.SetLimit(gatherParts)
	overlap := false
	for part := range keys.Chunks(keys.Size()/gatherParts + 1) {
		start, end := len(b), len(b)+part.Size()
		room := b[start:start:end]
		b = b[:end]
		read := func() (err error) {
			defer func() { // the call's own recovery does not reach other goroutines
				if cause := recover(); cause != nil {
					err = fmt.Errorf("reading a value panicked: %v", cause)
				}
			}()
			_, err = part.AppendTo(room)
			return err
		}
		if overlap {
			reads.Go(read)
			continue
		}
		began := time.Now()
		if err := read(); err != nil {
			return nil, err
		}
		overlap = time.Since(began) >= time.Duration(part.Len())*slow
	}
	return b, reads.Wait()
}
