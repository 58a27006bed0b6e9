package member

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/task"
)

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
	if input(m.core); !m.core.Gathered() {
		m.dispatch()
	}
	return nil
}

// dispatch does what the core asks for.
func (m *Member) dispatch() {
	out := m.core.Drain()
	if m.opts.Bridge != nil {
		m.sendAcross(out)
	}
	m.peers.Send(out.Messages)
	for _, e := range out.Control {
		// It fails to encode only for text that is not UTF-8, and any message may be lost.
		if data, err := proto.Marshal(e.Message); err == nil {
			m.peers.SendControl(e.To, data)
		}
	}
	for _, t := range out.Tasks {
		if lane := task.LaneOf(t); lane == task.Background {
			m.workers.Go(func() { _ = m.run(t) })
		} else {
			m.lanes[lane] <- t
		}
	}
	if out.Stop != nil {
		m.stopLocked(out.Stop)
		return
	}
	if next := m.core.NextWake(); !next.Equal(m.wakeAt) {
		m.wakeAt = next
		m.timer.Reset(time.Until(next))
	}
	m.board.post(m.core.Status())
}

func (m *Member) wake() {
	m.do(func(*core.Core) { m.wakeAt = time.Time{} })
}

func (m *Member) runLane(lane <-chan task.Task) {
	for m.life.Err() == nil {
		select {
		case <-m.life.Done():
		case t := <-lane:
			_ = m.run(t)
			if step, ok := t.(*task.Maintain); ok && step.More {
				runtime.Gosched() // the calls that apply has answered may be waiting for this very processor
			}
		}
	}
}

var errPanicked = errors.New("it failed on a bug")

// run does a task and gives it back to the core, which deals with its error.
func (m *Member) run(t task.Task) (err error) {
	switch t := t.(type) {
	case *task.Append:
		m.metrics.appending(t)
	case *task.Send:
		t.Stream = m.streamSnapshot
	}
	// Also after a panic, which net/http swallows where a snapshot comes in.
	defer func(began time.Time) {
		if m.life.Err() == nil {
			m.metrics.ran(t, time.Since(began), err)
		}
		// Before anybody is told of them.
		if apply, ok := t.(*task.Apply); ok && len(apply.Result.Logins) > 0 && m.opts.Bridge != nil {
			m.opts.Bridge.LoggedIn(apply.Result.Logins)
		}
		if m.do(func(c *core.Core) { c.Finish(t, err) }); task.ChangesState(t) {
			m.changed.notify()
		}
	}(time.Now())
	err = errPanicked
	return t.Run(m.life, m.dir)
}
