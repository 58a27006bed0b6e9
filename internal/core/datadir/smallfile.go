package datadir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"slices"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

// layoutFormat is the number of the data directory's layout that this binary reads and writes.
const layoutFormat = 1

const (
	maxSmallFileBytes = 256 << 20
	trailerBytes      = len("\ncrc32c 01234567\n")

	// The first line, and the trailer, are the same in every format.
	formatLine   = "quoin data directory, format %d\n"
	identityText = formatLine + "cluster %x\nmember %x\nincarnation %x"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func withTrailer(content []byte) []byte {
	return fmt.Appendf(slices.Clip(content), "\ncrc32c %08x\n", crc32.Checksum(content, castagnoli))
}

// withoutTrailer returns the content of the file at path, which holds data.
func withoutTrailer(path string, data []byte) ([]byte, error) {
	content := data[:max(len(data)-trailerBytes, 0)]
	if !bytes.Equal(withTrailer(content), data) {
		return nil, fmt.Errorf("the file %s %w (it fails its checksum)", path, ErrDamaged)
	}
	return content, nil
}

func (d *directory) writeSmall(path string, content []byte) error {
	if len(content) > maxSmallFileBytes-trailerBytes {
		return fmt.Errorf("%d bytes are too many for %s", len(content), path)
	}
	return durable.WriteFile(d.FS, path, withTrailer(content))
}

func (d *directory) readSmall(path string) ([]byte, error) {
	data, err := durable.ReadFile(d.FS, path, maxSmallFileBytes)
	if err != nil {
		return nil, err
	}
	return withoutTrailer(path, data)
}

// Identity says whose files a data directory holds. It never changes.
type Identity struct {
	ClusterID, MemberID uint64
	// Incarnation is random, and not zero.
	Incarnation uint64
}

// ReadIdentity returns the identity of a data directory, which may be in use.
func ReadIdentity(opts Options) (Identity, error) { return newDirectory(opts, rootName).readIdentity() }

func (d *directory) writeIdentity() error {
	text := fmt.Appendf(nil, identityText, layoutFormat, d.id.ClusterID, d.id.MemberID, d.id.Incarnation)
	return d.writeSmall(d.path(identityName), text)
}

func (d *directory) readIdentity() (id Identity, err error) {
	path := d.path(identityName)
	data, err := durable.ReadFile(d.FS, path, maxSmallFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		if found, _ := d.exists(d.root); !found {
			return id, fmt.Errorf("the data directory %s %w", d.Dir, errNoData)
		}
		return id, fmt.Errorf("the data directory %s %w (%s is missing): choose another --data-dir, or %s",
			d.Dir, errUnknownFormat, path, replaceAdvice)
	}
	if err != nil {
		return id, fmt.Errorf("read the data directory: %w", err)
	}
	var format int
	if _, err := fmt.Sscanf(string(data), formatLine, &format); err == nil && format != layoutFormat {
		return id, fmt.Errorf("the data directory %s %w, number %d, and this binary reads only %d: run the version of Quoin that wrote it",
			d.Dir, errUnknownFormat, format, layoutFormat)
	}
	text, err := withoutTrailer(path, data)
	if err != nil {
		return id, fmt.Errorf("%w: %s", err, replaceAdvice)
	}
	if _, err := fmt.Sscanf(string(text), identityText, &format, &id.ClusterID, &id.MemberID, &id.Incarnation); err != nil {
		return id, fmt.Errorf("the data directory %s %w (%s: %w)", d.Dir, errUnknownFormat, path, err)
	}
	return id, nil
}

// FenceRecord says why a member's state is not to be trusted.
type FenceRecord struct {
	Index  uint64 `json:"index"`
	Reason string `json:"reason"`
}

// readFence returns nil if there is no fence. One that is damaged still stands.
func (d *directory) readFence() (*FenceRecord, error) {
	var record FenceRecord
	data, err := d.readSmall(d.path(fenceName))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil && !errors.Is(err, ErrDamaged):
		return nil, fmt.Errorf("read the data directory: %w", err)
	case err != nil || json.Unmarshal(data, &record) != nil:
		return &FenceRecord{Reason: "it was fenced earlier, and the record of why is damaged"}, nil
	}
	return &record, nil
}

// Fence records that the state is not to be trusted. Only Repair undoes it.
func (d *Dir) Fence(record FenceRecord) error {
	d.fence.Store(&record)
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	d.smallMu.Lock()
	defer d.smallMu.Unlock()
	if err := d.files.writeSmall(d.files.path(fenceName), data); err != nil {
		return err
	}
	// A snapshot may replace the state before anyone has looked at it.
	d.applyMu.Lock()
	defer d.applyMu.Unlock()
	return d.files.keepState(d.current.generation)
}

// Fenced returns the fence, if there is one.
func (d *Dir) Fenced() (FenceRecord, bool) {
	if record := d.fence.Load(); record != nil {
		return *record, true
	}
	return FenceRecord{}, false
}
