package peer

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"

	"github.com/quoinkv/quoin/internal/core/admission"
)

// headerBulk holds the name of a stream's second connection, which carries its bulk messages. The listener draws the
// name and gives it only to a dialler that has proved itself, so the name is that connection's proof. It is good once,
// and while the first connection lasts. The first release neither gives a name nor looks for one.
const headerBulk = "Quoin-Bulk"

// openStream opens a stream's connections. If the peer takes only one, that is returned twice.
func (t *Transport) openStream(l *link) (w, bulk *wire, err error) {
	if w, err = t.open(t.ctx, l, pathStream); err != nil || w.bulkName == "" {
		return w, w, err
	}
	second := w.dialled
	second.bulkName = w.bulkName
	if bulk, err = t.openURL(w.ctx, second); err != nil {
		w.close()
		return nil, nil, fmt.Errorf("%s: the second connection: %w", second.peerURL, err)
	}
	return w, bulk, nil
}

// bulkSlot is where an inbound stream takes its second connection.
type bulkSlot struct {
	name string
	from admission.Hello
	wire chan *wire
	// ended is closed when the stream has.
	ended chan struct{}
}

func (t *Transport) newBulkSlot(from admission.Hello) *bulkSlot {
	slot := &bulkSlot{name: rand.Text(), from: from, wire: make(chan *wire), ended: make(chan struct{})}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.bulkSlots[slot.name] = slot
	return slot
}

// takeBulkSlot returns nil if no stream waits under that name.
func (t *Transport) takeBulkSlot(name string) *bulkSlot {
	t.mu.Lock()
	defer t.mu.Unlock()
	slot := t.bulkSlots[name]
	delete(t.bulkSlots, name)
	return slot
}

func (t *Transport) endBulkSlot(slot *bulkSlot) {
	t.takeBulkSlot(slot.name)
	close(slot.ended)
}

func (t *Transport) serveBulk(rw http.ResponseWriter, from caller) {
	w, err := t.accept(rw, from)
	if err != nil {
		return
	}
	defer w.close()
	select {
	case from.slot.wire <- w:
		<-w.ctx.Done()
	case <-from.slot.ended:
	}
}

// receiveBulk delivers what comes on a stream's second connection, until ctx ends. If that connection breaks, the
// dialler ends the stream, so that what it has sent on the first is still read.
func (t *Transport) receiveBulk(ctx context.Context, l *link, slot *bulkSlot) {
	select {
	case w := <-slot.wire:
		defer w.cancel(nil)
		defer context.AfterFunc(ctx, func() { w.cancel(nil) })()
		t.receiveAll(l, w, slot.from)
	case <-ctx.Done():
	}
}
