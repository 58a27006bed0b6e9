package cli

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/inspect/bundle"
	"github.com/quoinkv/quoin/internal/version"
)

// bundleManifest is the archive's manifest.json.
type bundleManifest struct {
	Created time.Time `json:"created"`
	// Version is that of the command.
	Version string `json:"version"`
	bundleContents
}

// A bundleArchive is a tar file being written. It keeps its first failure.
type bundleArchive struct {
	bundleContents
	tar     *tar.Writer
	folder  string
	created time.Time
	err     error
}

// writeArchive writes a gzipped tar file with everything in one folder.
func (c *collected) writeArchive(w io.Writer, folder string, created time.Time) (bundleContents, error) {
	zipped := gzip.NewWriter(w)
	a := &bundleArchive{bundleContents: bundleContents{Missing: []missingPart{}}, tar: tar.NewWriter(zipped), folder: folder, created: created}
	if c.status == nil {
		a.lack("status.json", describe(c.statusErr))
	} else {
		bundle.RedactStatus(c.status)
		a.addJSON("status.json", newStatusResult(c.status))
		facts, err := protojson.MarshalOptions{Multiline: true, UseProtoNames: true}.Marshal(c.status)
		a.err = cmp.Or(a.err, err)
		a.add("facts.json", facts)
	}

	for _, m := range slices.SortedFunc(maps.Values(c.members), func(a, b *quoinpb.MemberBundle) int { return cmp.Compare(a.Name, b.Name) }) {
		a.addMember(m)
	}
	for _, m := range c.status.GetMembers() {
		if id, _ := strconv.ParseUint(m.Id, 16, 64); c.members[id] == nil {
			a.lack(memberFolder(m.Name, m.Id), "no endpoint could ask it")
		}
	}
	for _, e := range c.failures {
		a.lack("endpoint "+e.endpoint, describe(e.err))
	}
	a.addJSON("manifest.json", bundleManifest{created, version.String(), a.bundleContents})
	return a.bundleContents, cmp.Or(a.err, a.tar.Close(), zipped.Close())
}

var oddInName = regexp.MustCompile(`^\.|[^\w.-]`)

// plainName keeps a name that a server gave from leaving its folder when the archive is unpacked.
func plainName(name string) string { return oddInName.ReplaceAllString(name[:min(len(name), 64)], "_") }

func memberFolder(name, id string) string {
	return "members/" + plainName(cmp.Or(name, "unnamed")) + "-" + plainName(id)
}

func (a *bundleArchive) addMember(m *quoinpb.MemberBundle) {
	dir := memberFolder(m.Name, formatID(m.Id))
	if m.Error != "" {
		a.Missing = append(a.Missing, missingPart{dir, m.Error})
	}
	for _, f := range m.Files {
		if name := dir + "/" + plainName(f.Name); f.Error != "" {
			a.Missing = append(a.Missing, missingPart{name, f.Error})
		} else {
			a.add(name, f.Data)
		}
	}
}

// lack notes a failure on the command's own side. Members redact theirs.
func (a *bundleArchive) lack(what, reason string) {
	var r bundle.Redactor
	a.Missing = append(a.Missing, missingPart{r.Text(what), r.Text(reason)})
}

func (a *bundleArchive) addJSON(name string, value any) {
	data, err := json.MarshalIndent(value, "", "  ")
	a.err = cmp.Or(a.err, err)
	a.add(name, append(data, '\n'))
}

func (a *bundleArchive) add(name string, data []byte) {
	if a.err == nil {
		a.err = a.tar.WriteHeader(&tar.Header{Name: a.folder + "/" + name, Mode: 0o600, Size: int64(len(data)), ModTime: a.created})
	}
	if a.err == nil {
		_, a.err = a.tar.Write(data)
	}
	a.Files = append(a.Files, name)
}
