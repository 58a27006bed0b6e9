package rpc

import (
	"errors"
	"io"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/watch"
)

// maxEventBytes is what a gRPC message holds of events, beside the other fields of a response.
const maxEventBytes = flow.MaxReplyBytes - 128

// sendLarge sends one watch its events of a revision that is too large to hold: in fragments, or as one long message.
func (w *watcher) sendLarge(header *pb.ResponseHeader, r *watch.Response) error {
	account, large, head := &w.call.Flow, r.Large, r.AppendTo(appendHeader(nil, header))
	defer account.DropCharge()
	limit, send := w.maxMessageBytes-maxHeaderFieldBytes, w.sendFragment
	switch {
	case large.MayFragment():
	case large.Size() < limit:
		limit = math.MaxInt32
	default:
		limit, send = wire.ChunkBytes, w.sendWhole
	}
	for !large.Done() {
		account.DropCharge()
		// A piece is held as the values that were read, and as their encoding.
		if w.batches.Need = 2 * large.MaxPiece(limit); w.batches.Need > flow.FreeBatchBytes {
			if _, err := w.admit(); err != nil {
				return err
			}
		}
		w.batches.Need = 0
		if err := w.call.Err(); err != nil {
			return err
		}
		if why := flow.Peek(w.member, large.Permitted); why != nil {
			return w.abandon(large, why)
		}
		if err := send(head, large, limit); errors.Is(err, kv.ErrCompacted) {
			return w.abandon(large, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (w *watcher) sendFragment(head []byte, large *watch.Large, limit int) error {
	m := w.call.Wire.NewMessage()
	b := m.Buffer(len(head) + large.MaxPiece(limit))
	room := append(*b, head...)
	err := w.held.read(func(view *state.View) (err error) {
		*b, err = large.AppendFragment(view, room, limit)
		return err
	})
	if err != nil {
		return err
	}
	w.traffic.RecordEvents(w.call.Flow.Client, *b)
	m.Add(b)
	return w.call.Wire.SendMessage(m)
}

// sendWhole reads the first piece before it begins the message, which it could not take back.
func (w *watcher) sendWhole(head []byte, large *watch.Large, limit int) error {
	room := make([]byte, 0, large.MaxPiece(limit))
	var piece []byte
	next := func(view *state.View) (err error) {
		piece, err = large.AppendEvents(view, room, limit)
		return err
	}
	if err := w.held.read(next); err != nil {
		return err
	}
	err := w.call.Wire.SendLong(&wire.Long{Size: len(head) + large.Size(), Encode: func(to io.Writer) error {
		_, err := to.Write(head)
		for err == nil {
			w.traffic.RecordEvents(w.call.Flow.Client, piece)
			if _, err = to.Write(piece); err != nil || large.Done() {
				break
			}
			err = w.held.read(next)
		}
		return err
	}})
	if errors.Is(err, kv.ErrCompacted) {
		return errCompactedMidway
	}
	return err
}

func (w *watcher) abandon(large *watch.Large, why error) error {
	reply := flow.Peek(w.member, func(view *state.View) watch.Response { return w.watches.Abandon(view, large, why) })
	return w.send([]watch.Response{reply})
}
