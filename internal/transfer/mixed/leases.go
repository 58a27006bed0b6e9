package mixed

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/lease"
)

const (
	leaseWorkers = 32
	// maxLeaseCalls bounds the questions that wait for a worker. The core asks again for those that are dropped.
	maxLeaseCalls = 1 << 16
)

type leaseCall struct {
	leader, origin, serial uint64
	lease                  int64
	renew                  bool
}

// leaseCalls are the core's questions about leases, on their way to a leader that runs etcd.
type leaseCalls struct {
	queue chan leaseCall
	// open keeps a question that is asked again from queueing behind itself.
	open *sync.Map
}

func newLeaseCalls() leaseCalls {
	return leaseCalls{make(chan leaseCall, maxLeaseCalls), new(sync.Map)}
}

// SendControl implements member.Bridge. Of all that members tell each other, etcd takes only the questions about leases.
func (b *Bridge) SendControl(to uint64, m *control.Message) {
	for _, q := range m.GetLeaseQuestions() {
		call := leaseCall{to, q.GetOrigin(), q.GetSerial(), q.GetLease(), q.GetRenew()}
		if _, repeated := b.leases.open.LoadOrStore(call, struct{}{}); repeated {
			continue
		}
		select {
		case b.leases.queue <- call:
		default:
			b.leases.open.Delete(call)
		}
	}
}

func (b *Bridge) askLeader() {
	for {
		select {
		case <-b.ctx.Done():
			return
		case call := <-b.leases.queue:
			if answer := b.ask(call); answer != nil {
				b.member.Hear(call.leader, &control.Message{LeaseAnswers: []*control.LeaseAnswer{answer}})
			}
			b.leases.open.Delete(call)
		}
	}
}

// ask returns nil if there is no answer to be had from that leader.
func (b *Bridge) ask(call leaseCall) *control.LeaseAnswer {
	ctx, cancel := context.WithTimeout(b.ctx, b.patience())
	defer cancel()
	ask := b.client.TimeToLive
	if call.renew {
		ask = b.client.Renew
	}
	// A new leader refuses until it has applied its first entry.
	const pause = 20 * time.Millisecond
	for b.member.Status().Leader == call.leader {
		seconds, err := ask(ctx, b.member.PeerURLs()[call.leader], call.lease)
		if err == nil || errors.Is(err, lease.ErrNotFound) {
			return &control.LeaseAnswer{Origin: call.origin, Serial: call.serial, Found: err == nil, RemainingMs: seconds * 1000}
		}
		if poll.Pause(ctx, pause) != nil {
			break
		}
	}
	return nil
}
