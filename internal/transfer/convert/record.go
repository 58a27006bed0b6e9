package convert

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

// Two files among Quoin's describe a conversion. The mark is written once, and is all that the first release wrote or reads.
const (
	markName   = "ETCD"
	markText   = "converted from etcd's database at transaction %d\n"
	recordName = "CONVERSION"
)

// record is what a converted directory knows of etcd's files.
type record struct {
	// generation is the mark's.
	generation uint64
	// Rolling says that this member converted alone, at level 0.
	Rolling bool `json:"rolling,omitempty"`
	// Baseline is nil if the source ran the first release.
	Baseline *baseline `json:"baseline,omitempty"`
	// Peers are the members' URLs, for a member that waits for the source's state.
	Peers map[uint64][]string `json:"peers,omitempty"`
	// MarkChanged and DBWritten are the files' times at the conversion, or zero if the first release made it.
	MarkChanged time.Time `json:"markChanged,omitzero"`
	DBWritten   time.Time `json:"dbWritten,omitzero"`
	// Aside names the directory that etcd's files are set aside in. It is empty while they are in member/.
	Aside string `json:"aside,omitempty"`
	// Moving says that they may be partly in either place.
	Moving bool `json:"moving,omitempty"`
}

// createRecord writes the mark and the record among files that are not yet in place.
func (d directory) createRecord(r *record, root string) error {
	if err := durable.WriteFile(d.Files(), filepath.Join(root, markName), fmt.Appendf(nil, markText, r.generation)); err != nil {
		return err
	}
	times, err := d.readFileTimes(root)
	if err != nil {
		return err
	}
	r.MarkChanged, r.DBWritten = times.markChanged, times.dbWritten
	return r.save(d.Files(), root)
}

func (r *record) save(fsys vfs.FS, root string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return durable.WriteFile(fsys, filepath.Join(root, recordName), data)
}

// readRecord returns nil for a directory that was not converted.
func (d directory) readRecord() (*record, error) {
	r, path := new(record), filepath.Join(d.root(), markName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		_, err = fmt.Sscanf(string(data), markText, &r.generation)
	}
	if err == nil {
		path = filepath.Join(d.root(), recordName)
		if data, err = os.ReadFile(path); errors.Is(err, fs.ErrNotExist) {
			return r, nil
		}
	}
	if err == nil {
		err = json.Unmarshal(data, r)
	}
	if errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; if it is damaged, delete it: the member runs without it", path, err)
	}
	return r, nil
}
