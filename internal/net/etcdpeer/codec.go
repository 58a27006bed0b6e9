package etcdpeer

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
)

// On the stream of messages, each is its length (8 bytes, big-endian) and its protobuf. One with no sender is a beat.
// On the stream of appends, each frame begins with its kind.
const (
	frameBeat byte = iota
	// frameEntries continues the last append: a count (8), that many entries with their lengths, and the commit index (8).
	frameEntries
	frameMessage

	lengthBytes = 8
	// maxEntries is far above what fits in one of etcd's appends.
	maxEntries = 1 << 20
)

var errTooLarge = errors.New("a message is too large")

// appendMessage appends a message with its length.
func appendMessage(b []byte, m *raftpb.Message) ([]byte, error) {
	start := len(b)
	b, err := proto.MarshalOptions{}.MarshalAppend(binary.BigEndian.AppendUint64(b, 0), m)
	if err == nil {
		binary.BigEndian.PutUint64(b[start:], uint64(len(b)-start-lengthBytes))
	}
	return b, err
}

// decoder reads one stream from one member to another. Each of its methods returns nil for a beat.
type decoder struct {
	in       *bufio.Reader
	from, to uint64
	maxBytes int64
	// term and index are where the last append ended.
	term, index uint64
}

func (d *decoder) number() (uint64, error) {
	var b [lengthBytes]byte
	_, err := io.ReadFull(d.in, b[:])
	return binary.BigEndian.Uint64(b[:]), err
}

// sized reads a length of at most limit, and that many bytes. Memory grows with the bytes that arrive.
func (d *decoder) sized(limit int64) ([]byte, error) {
	size, err := d.number()
	if err != nil {
		return nil, err
	}
	if size > uint64(limit) {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", errTooLarge, size, d.maxBytes)
	}
	data := bytes.NewBuffer(make([]byte, 0, min(size, 1<<20)+bytes.MinRead))
	if _, err := io.CopyN(data, d.in, int64(size)); err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

func (d *decoder) message() (*raftpb.Message, error) {
	data, err := d.sized(d.maxBytes)
	if err != nil {
		return nil, err
	}
	m, err := parseMessage(data)
	if err != nil || m.GetFrom() == 0 {
		return nil, err
	}
	return m, nil
}

func parseMessage(data []byte) (*raftpb.Message, error) {
	m, err := peer.DecodeMessage(data)
	if err == nil && m.GetType() != raftpb.MsgSnap {
		m.Snapshot = nil // up to 3.5 every message has an empty one
	}
	return m, err
}

func (d *decoder) frame() (*raftpb.Message, error) {
	switch kind, err := d.in.ReadByte(); {
	case err != nil || kind == frameBeat:
		return nil, err
	case kind == frameEntries:
		return d.entries()
	case kind != frameMessage:
		return nil, fmt.Errorf("a frame is of unknown kind %d", kind)
	}
	m, err := d.message()
	d.term, d.index = m.GetTerm(), m.GetIndex()+uint64(len(m.GetEntries()))
	return m, err
}

func (d *decoder) entries() (*raftpb.Message, error) {
	count, err := d.number()
	if err != nil {
		return nil, err
	}
	if count > maxEntries {
		return nil, fmt.Errorf("%w: %d entries", errTooLarge, count)
	}
	m := &raftpb.Message{Type: raftpb.MsgApp.Enum(), From: new(d.from), To: new(d.to), Term: new(d.term), LogTerm: new(d.term), Index: new(d.index)}
	left := d.maxBytes
	for range count {
		data, err := d.sized(left)
		if err != nil {
			return nil, err
		}
		e := new(raftpb.Entry)
		if err := proto.Unmarshal(data, e); err != nil {
			return nil, fmt.Errorf("an entry cannot be read: %w", err)
		}
		m.Entries, left = append(m.Entries, e), left-int64(len(data))
	}
	d.index += count
	commit, err := d.number()
	m.Commit = &commit
	return m, err
}

// deliverable reports whether Raft may be given a message from a member.
func deliverable(m *raftpb.Message, from, to uint64) bool {
	if kind := m.GetType(); kind == raftpb.MsgProp || kind == raftpb.MsgReadIndex {
		from = m.GetFrom() // a member that no longer leads passes them on
	}
	return peer.Streamable(m, from, to)
}

// sendable reports whether etcd can read all of a message.
func sendable(m *raftpb.Message) bool {
	kind := m.GetType()
	return kind != raftpb.MsgApp && kind != raftpb.MsgProp || !slices.ContainsFunc(m.GetEntries(), func(e *raftpb.Entry) bool { return !etcdlog.Holds(e) })
}
