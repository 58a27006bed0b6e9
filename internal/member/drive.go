package member

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
)

// RandomID returns a number that is not zero, and that no other member or start will draw.
func RandomID() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return binary.BigEndian.Uint64(b[:]) | 1
}

// do gives the core one input, and reports false if the member has stopped.
func (m *Member) do(input func(*core.Core)) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.core == nil {
		return false
	}
	if err := m.step(input); err != nil {
		m.stopLocked(err)
	}
	return true
}

func (m *Member) step(input func(*core.Core)) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			// Left to the caller, net/http or the API would swallow it, and the core would run on from half a step.
			err = fmt.Errorf("consensus has failed on a bug: %v\n%s", cause, debug.Stack())
		} else if err != nil {
			err = fmt.Errorf("read the Raft log: %w", err)
		}
	}()
	defer datadir.RecoverRead(&err)
	m.core.Advance(time.Now())
	if input(m.core); m.core != nil {
		m.dispatch()
	}
	return nil
}

// dispatch does what the core asks for.
func (m *Member) dispatch() {
	out := m.core.Drain()
	m.send(out)
	if out.Append != nil {
		m.appends <- out.Append
	}
	if out.Apply != nil {
		m.applies <- out.Apply
	}
	if view := out.Scrub; view != nil {
		m.workers.Go(func() { m.scrub(view) })
	}
	if verdict := out.Fence; verdict != nil {
		m.workers.Go(func() { m.saveFence(*verdict) })
	}
	if generation := out.Confirm; generation != 0 {
		m.workers.Go(func() { m.saveConfirmation(generation) })
	}
	m.keepFrom.Store(m.core.KeepFrom())
	if next := m.core.NextWake(); !next.Equal(m.wakeAt) {
		m.wakeAt = next
		m.timer.Reset(time.Until(next))
	}
	m.board.post(m.core.Status())
}

func (m *Member) wake() {
	m.do(func(core *core.Core) {
		if !m.wakeAt.IsZero() && time.Since(m.wakeAt) > m.opts.Core.Heartbeat && core.Status().Leader == m.id.MemberID {
			m.metrics.lateHeartbeats.Inc()
		}
		m.wakeAt = time.Time{}
	})
}

func (m *Member) send(out *core.Output) {
	messages := slices.DeleteFunc(out.Messages, func(msg *raftpb.Message) bool {
		if msg.GetType() != raftpb.MsgSnap {
			return false
		}
		m.workers.Go(func() { m.sendSnapshot(msg) })
		return true
	})
	if len(messages) > 0 {
		m.peers.Send(messages)
	}
	for _, letter := range out.Notes {
		// A note fails to encode only for text that is not UTF-8, and any note may be lost.
		if note, err := proto.Marshal(letter.Note); err == nil {
			m.peers.SendNote(letter.To, note)
		}
	}
}

func (m *Member) saveFence(verdict core.Verdict) {
	if err := m.storage.Fence(datadir.FenceRecord{Index: verdict.Index, Reason: verdict.Reason}); err != nil {
		m.fail("record that this member is fenced", err)
	}
}
