package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strconv"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

var localNamePattern = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)

func (d *directory) localPath(name string) (string, error) {
	if !localNamePattern.MatchString(name) {
		return "", fmt.Errorf("%q is not a name of lower-case letters, digits and dashes", name)
	}
	return d.path(localName, name), nil
}

// SaveLocal replaces a small file that is this member's alone, and that the member can do without.
func (d *Dir) SaveLocal(name string, data []byte) error {
	path, err := d.files.localPath(name)
	if err != nil {
		return err
	}
	d.smallMu.Lock()
	defer d.smallMu.Unlock()
	if err := durable.MkdirAll(d.files.FS, d.files.path(localName)); err != nil {
		return err
	}
	return d.files.writeSmall(path, data)
}

// LoadLocal returns what SaveLocal last saved under a name, or nil if it never did.
func (d *Dir) LoadLocal(name string) ([]byte, error) { return d.files.readLocal(name) }

// ReadLocal is LoadLocal for a member that is stopped.
func ReadLocal(opts Options, name string) ([]byte, error) {
	return newDirectory(opts, rootName).readLocal(name)
}

func (d *directory) readLocal(name string) ([]byte, error) {
	path, err := d.localPath(name)
	if err != nil {
		return nil, err
	}
	data, err := d.readSmall(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// DropLocal deletes what SaveLocal saved under a name, if anything.
func (d *Dir) DropLocal(name string) error {
	path, err := d.files.localPath(name)
	if err != nil {
		return err
	}
	return durable.Remove(d.files.FS, path)
}

// LocalPath returns the file that SaveLocal writes, for messages.
func LocalPath(opts Options, name string) string {
	return newDirectory(opts, rootName).path(localName, name)
}

// verifiedName is the local file that names the last generation which the other members have verified.
const verifiedName = "confirmed"

// Unverified returns the generation of the state in use, if a snapshot or a repair brought it and MarkVerified has
// not been told of it. Otherwise it returns zero.
func (d *Dir) Unverified() (generation uint64) {
	if generation = d.state().generation; generation == firstGeneration || generation == d.verified.Load() {
		return 0
	}
	return generation
}

// MarkVerified records that a generation has been found equal to the other members' states.
func (d *Dir) MarkVerified(generation uint64) error {
	d.verified.Store(generation)
	return d.SaveLocal(verifiedName, strconv.AppendUint(nil, generation, 10))
}

// loadVerified passes over a record that cannot be read: the state is then verified again.
func (d *Dir) loadVerified() {
	data, _ := d.LoadLocal(verifiedName)
	generation, _ := strconv.ParseUint(string(data), 10, 64)
	d.verified.Store(generation)
}
