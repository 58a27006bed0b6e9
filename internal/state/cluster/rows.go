package cluster

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The first byte of each row's key. Numbers are big-endian, so a scan yields rows in the order that State keeps.
const (
	rowAlarm   = 'a' // member (8), type (4): cause (1)
	rowLevel   = 'l' // nothing more: level (4), founding (1)
	rowMember  = 'm' // ID (8): a MemberRecord
	rowRemoved = 'r' // ID (8): empty
)

func idKey(kind byte, id uint64) []byte { return binary.BigEndian.AppendUint64([]byte{kind}, id) }

func alarmKey(a Alarm) []byte {
	return binary.BigEndian.AppendUint32(idKey(rowAlarm, a.Member), uint32(a.Type))
}

func writeLevel(w pebblestore.Writer, s *State) {
	// The first release would take level 0 for one that it runs.
	value := append(binary.BigEndian.AppendUint32(nil, uint32(cmp.Or(s.level, command.HistoryLevel))), 0)
	if s.founding {
		value[4] = 1
	}
	w.Set(pebblestore.Cluster, []byte{rowLevel}, value)
}

func writeMember(w pebblestore.Writer, m Member) {
	pebblestore.SetMessage(w, pebblestore.Cluster, idKey(rowMember, m.ID), &MemberRecord{
		Name: validText(m.Name), PeerUrls: validTexts(m.PeerURLs), ClientUrls: validTexts(m.ClientURLs),
		Learner: m.Learner, AutoPromote: m.AutoPromote, Incarnation: m.Incarnation,
	})
}

// validText makes s fit for protobuf. Text from the log always is; a founder's comes from its command line.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

func validTexts(texts []string) []string {
	valid := make([]string, len(texts))
	for i, s := range texts {
		valid[i] = validText(s)
	}
	return valid
}

// Load reads the state from the store. An empty store has no members, and is at the lowest level.
func Load(r pebblestore.Reader) (*State, error) {
	s := &State{level: command.MinLevel}
	err := r.Scan(pebblestore.Cluster, func(key, value []byte) error {
		if err := s.loadRow(key, value); err != nil {
			return fmt.Errorf("cluster row %x: %w", key, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s, r.Scan(pebblestore.History, s.loadHistory)
}

func (s *State) loadRow(key, value []byte) error {
	is := func(kind byte, keyBytes int) bool { return len(key) == 1+keyBytes && key[0] == kind }
	switch {
	case is(rowAlarm, 12) && len(value) == 1:
		s.alarms = append(s.alarms, Alarm{
			Member: binary.BigEndian.Uint64(key[1:]),
			Type:   pb.AlarmType(binary.BigEndian.Uint32(key[9:])),
			Cause:  command.AlarmChange_Cause(value[0]),
		})
	case is(rowLevel, 0) && len(value) == 5:
		s.level, s.founding = command.Level(binary.BigEndian.Uint32(value)), value[4] == 1
	case is(rowMember, 8):
		var r MemberRecord
		if err := proto.Unmarshal(value, &r); err != nil {
			return err
		}
		s.members = append(s.members, Member{
			ID: binary.BigEndian.Uint64(key[1:]), Name: r.Name, PeerURLs: r.PeerUrls, ClientURLs: r.ClientUrls,
			Learner: r.Learner, AutoPromote: r.AutoPromote, Incarnation: r.Incarnation,
		})
	case is(rowRemoved, 8):
		s.removed = append(s.removed, binary.BigEndian.Uint64(key[1:]))
	default:
		return errors.New("unknown kind or size")
	}
	return nil
}
