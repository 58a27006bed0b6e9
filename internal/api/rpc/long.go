package rpc

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/kv"
)

const (
	// maxHold bounds how long a reply that is read in pieces keeps compacted history from being deleted.
	maxHold = time.Minute
	// longBytes covers the buffers of such a reply. It also bounds how many are read at once, as they take no turn
	// among the scans.
	longBytes = 4 << 20
)

// longMemory returns the charge of a reply that needs so much for its keys and one value, which is also held encoded.
func longMemory(pieceMemory int) int { return longBytes + 2*pieceMemory }

// A heldView is where such a reply is read from: the view that it was chosen from, and once that is let go, the latest.
// An open view stays readable through a compaction, and through a snapshot.
type heldView struct {
	latest func() *state.View
	timer  *time.Timer

	mu   sync.Mutex
	view *state.View
}

// hold retains a view. The result must be released.
func hold(latest func() *state.View, view *state.View) *heldView {
	h := &heldView{latest: latest, view: view.Retain()}
	h.timer = time.AfterFunc(maxHold, h.letGo)
	return h
}

func (h *heldView) release() {
	if h != nil {
		h.timer.Stop()
		h.letGo()
	}
}

func (h *heldView) letGo() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.view != nil {
		h.view.Release()
		h.view = nil
	}
}

func (h *heldView) read(use func(*state.View) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.view != nil {
		return use(h.view)
	}
	view := h.latest()
	defer view.Release()
	if err := flow.Undisputed(view); err != nil {
		return err
	}
	return use(view)
}

// longReply returns a reply whose values are read as it is sent. view is that of the selection, or a later one.
func longReply(latest func() *state.View, view *state.View, unread *kv.Unread) (*wire.Long, error) {
	encoding, err := unread.Encode()
	if err != nil {
		return nil, err
	}
	if encoding.Size() > flow.MaxReplyBytes {
		return nil, flow.ReplyTooLarge(encoding.Size())
	}
	held := hold(latest, view)
	encode := func(w io.Writer) error {
		var b []byte
		for piece := range encoding.Pieces(wire.ChunkBytes) {
			if _, err := w.Write(piece.Bytes); err != nil {
				return err
			}
			if piece.Keys == nil {
				continue
			}
			err := held.read(func(view *state.View) error {
				keys, err := view.Adopt(piece.Keys)
				if err == nil {
					b, err = appendKeys(b[:0], keys, diskLatency)
				}
				return err
			})
			if err == nil {
				_, err = w.Write(b)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	return &wire.Long{Size: encoding.Size(), Encode: encode, Release: held.release}, nil
}

// fill reads the values that apply left out of a write's reply.
func (s store) fill(unread *kv.Unread) error {
	view := s.member.View()
	defer view.Release()
	return replyDropped(view.Fill(unread))
}

// replyDropped hides its cause from Status, whose answer would say that the write was refused.
func replyDropped(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", kv.ErrReplyDropped, cause.Error())
}
