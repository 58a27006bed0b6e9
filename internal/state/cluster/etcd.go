package cluster

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Series is the minor version of etcd that a cluster runs: 5 for 3.5.
type Series uint8

// The series that Quoin runs beside.
const (
	OldestSeries Series = 4
	NewestSeries Series = 7
)

// ParseSeries returns the series of a version such as "3.5.21", which may be one that Quoin does not run beside.
func ParseSeries(version string) (Series, error) {
	var s Series
	if _, err := fmt.Sscanf(version, "3.%d", &s); err != nil {
		return 0, fmt.Errorf("%.20q is not a version of etcd 3", version)
	}
	return s, nil
}

// Check returns why Quoin does not run beside this series, or nil.
func (s Series) Check() error {
	if s < OldestSeries || s > NewestSeries {
		return fmt.Errorf("the cluster runs etcd %v, and this Quoin runs beside %v to %v", s, OldestSeries, NewestSeries)
	}
	return nil
}

// CheckRelease returns why Quoin does not run beside one release of etcd, such as "3.5.1", or nil.
func CheckRelease(version string) error {
	if slices.Contains([]string{"3.5.0", "3.5.1", "3.5.2"}, version) {
		return fmt.Errorf("etcd %s can record an entry as applied that it has not applied: upgrade it to a later 3.5 first", version)
	}
	return nil
}

func (s Series) String() string { return fmt.Sprintf("3.%d", uint8(s)) }

// Version returns the series as etcd writes a cluster's version.
func (s Series) Version() string { return s.String() + ".0" }

// etcdKey is the row, in the History table, of a cluster that is or was at level 0: the series (1), whether it has left
// that level (1), and the compaction revision as it did (8).
const etcdKey = "e"

type etcdPast struct {
	series    Series
	compacted int64
}

// Mixed reports whether the cluster is at level 0.
func (s *State) Mixed() bool { return s.level == command.MixedLevel }

// EtcdSeries returns the series that a cluster at level 0 runs, or ran when it left that level. It is zero for any other.
func (s *State) EtcdSeries() Series { return s.etcd.series }

// CompactedByEtcd reports whether a compaction is from level 0. Some versions of etcd drop the deletions at its very
// revision, so members may differ in those.
func (s *State) CompactedByEtcd(compacted int64) bool {
	return s.etcd.series != 0 && compacted == s.etcd.compacted
}

// RemovedIDs returns the IDs of former members, in order.
func (s *State) RemovedIDs() []uint64 { return slices.Clip(s.removed) }

// Mix returns the state of a cluster at level 0, and writes all of it.
func Mix(w pebblestore.Writer, series Series, members []Member, removed []uint64, alarms []Alarm) *State {
	s := &State{
		level: command.MixedLevel, etcd: etcdPast{series: series}, removed: slices.Sorted(slices.Values(removed)),
		members: slices.SortedFunc(slices.Values(members), func(a, b Member) int { return cmp.Compare(a.ID, b.ID) }),
		alarms:  slices.SortedFunc(slices.Values(alarms), compareAlarms),
	}
	s.writeAll(w)
	return s
}

// SetSeries follows etcd's members to another version.
func (s *State) SetSeries(w pebblestore.Writer, series Series) *State {
	next := *s
	next.etcd.series = series
	next.writeEtcd(w)
	return &next
}

// WriteRaised writes all of the state that follows level 0.
func (s *State) WriteRaised(w pebblestore.Writer, level command.Level, compacted int64) {
	next := *s
	next.level, next.etcd.compacted = level, compacted
	next.writeAll(w)
}

func (s *State) writeAll(w pebblestore.Writer) {
	for _, a := range s.alarms {
		w.Set(pebblestore.Cluster, alarmKey(a), []byte{byte(a.Cause)})
	}
	writeLevel(w, s)
	for _, m := range s.members {
		writeMember(w, m)
	}
	for _, id := range s.removed {
		w.Set(pebblestore.Cluster, idKey(rowRemoved, id), nil)
	}
	s.writeEtcd(w)
}

func (s *State) writeEtcd(w pebblestore.Writer) {
	row := []byte{byte(s.etcd.series), 1}
	if s.Mixed() {
		row[1] = 0
	}
	w.Set(pebblestore.History, []byte(etcdKey), binary.BigEndian.AppendUint64(row, uint64(s.etcd.compacted)))
}

func (s *State) loadEtcd(row []byte) error {
	if len(row) != 10 || row[0] == 0 {
		return fmt.Errorf("the row of etcd's version is malformed: %.20x", row)
	}
	s.etcd = etcdPast{Series(row[0]), int64(binary.BigEndian.Uint64(row[2:]))}
	if row[1] == 0 {
		s.level = command.MixedLevel
	}
	return nil
}
