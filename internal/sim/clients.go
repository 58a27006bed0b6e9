package sim

import (
	"errors"
	"time"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/leasetime"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/sim/model"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// call is one request: what its caller saw, and what the log made of it.
type call struct {
	request              model.Request
	calledAt, returnedAt time.Duration
	over                 bool
	// floor is the highest revision that any client had been told of when it was called.
	floor int64
	// answered says that reply is set, and turnedAway that the caller was told that nothing was proposed.
	answered, turnedAway bool
	reply                model.Reply

	// index is where the log has it, or zero, and due is the reply that belongs to that place.
	index     uint64
	appliedAt time.Duration
	due       model.Reply
	// voided is true if apply refused it for a reason that the model does not know: an alarm, a quota, or a removed data key.
	voided bool
	// forwarded is true of an etcd member's proposal that reached a member which did not lead.
	forwarded bool
}

// clients is every call so far, and what the callers have learned from them.
type clients struct {
	calls    []*call
	stopped  bool
	revision int64
	modified [model.Keys]int64
	password int
}

// ownCall records a command that the cluster decided on by itself.
func (cs *clients) ownCall(at time.Duration, r model.Request) *call {
	r.ID = len(cs.calls) + 1
	c := &call{request: r, calledAt: at, floor: cs.revision}
	cs.calls = append(cs.calls, c)
	return c
}

type weighted struct {
	Kind   model.Kind
	Weight int
}

func (w *world) drawMix(withAuth bool) []weighted {
	mix := []weighted{
		{model.Put, pick(w, 4, 12)}, {model.Get, pick(w, 2, 12)}, {model.Swap, pick(w, 0, 4)}, {model.Delete, pick(w, 0, 2)},
		{model.Compact, pick(w, 0, 1, 2)},
	}
	if w.chance(50) {
		mix = append(mix, weighted{model.Grant, 2}, weighted{model.Revoke, pick(w, 0, 1)}, weighted{model.Renew, 1}, weighted{model.TimeLeft, 1})
	}
	if withAuth {
		mix = append(mix, weighted{model.EnableAuth, 2}, weighted{model.DisableAuth, 1}, weighted{model.SetPassword, 1},
			weighted{model.Permit, 2}, weighted{model.Forbid, 1}, weighted{model.Logout, pick(w, 0, 2)})
		if w.chance(30) {
			mix = append(mix, weighted{model.DeleteGuest, 1}, weighted{model.AddGuest, 3}, weighted{model.GrantRole, 3}, weighted{model.RevokeRole, 1})
		}
	}
	return mix
}

func (w *world) drawKind() model.Kind {
	total := 0
	for _, m := range w.cfg.Mix {
		total += m.Weight
	}
	n, mix := w.rng.IntN(total), w.cfg.Mix
	for ; n >= mix[0].Weight; mix = mix[1:] {
		n -= mix[0].Weight
	}
	return mix[0].Kind
}

func (w *world) drawCaller() model.Caller {
	if w.cfg.Auth && w.chance(50) {
		return w.drawGuest(model.Logins)
	}
	return model.Caller{Nobody: w.chance(10)}
}

func (w *world) drawGuest(logins int) model.Caller {
	return model.Caller{Guest: true, Password: w.clients.password, Login: 1 + w.rng.IntN(logins)}
}

func (w *world) drawRange() (key, end int) {
	key = w.rng.IntN(model.Keys)
	return key, pick(w, key+1, key+1+w.rng.IntN(model.Keys-key))
}

func (w *world) drawRequest() model.Request {
	if w.ledger.full && w.chance(20) {
		return model.Request{Kind: model.Swap, End: 1, Revision: w.clients.modified[0]}
	}
	r := model.Request{Kind: w.drawKind()}
	lease := 1 + w.rng.Int64N(model.Leases)
	switch r.Kind {
	case model.Get, model.Delete:
		r.Caller = w.drawCaller()
		if r.Key, r.End = w.drawRange(); r.Kind == model.Get && w.chance(50) {
			r.Key, r.End = 0, model.Keys
		}
	case model.Put, model.Swap:
		r.Caller, r.Key = w.drawCaller(), w.rng.IntN(model.Keys)
		r.End = r.Key + 1
		if r.Kind == model.Swap {
			r.Other, r.Revision = pick(w, r.Key, w.rng.IntN(model.Keys)), w.clients.modified[r.Key]
		} else if w.chance(5) || w.ledger.state.Leases[lease] && w.chance(50) {
			r.Lease = lease
		}
	case model.Grant, model.Revoke:
		r.Caller, r.Lease = w.drawCaller(), lease
	case model.Logout:
		r.Caller = w.drawGuest(model.Logins - 1) // the last login must outlive the others
	case model.Renew, model.TimeLeft:
		r.Lease = lease
	case model.Compact:
		r.Revision = max(w.clients.revision+1-w.rng.Int64N(6), 1)
	}
	// A logout is tried at every level, for the gate to refuse.
	if w.ledger.level < command.LogoutLevel && r.Kind != model.Get && r.Kind != model.Logout {
		r.Caller.Login = 0
	}
	return r
}

func (w *world) startClients() {
	w.clients.stopped = false
	pause := w.cfg.Duration * time.Duration(w.cfg.Clients) / time.Duration(w.cfg.Calls)
	for range w.cfg.Clients {
		var next func()
		next = func() {
			if !w.clients.stopped {
				w.call(w.anyNode(), w.drawRequest(), w.patience(), func(*call) { w.after(w.around(pause), next) })
			}
		}
		w.after(w.around(pause), next)
	}
	for i := range w.cfg.Keepers {
		w.keep(int64(i + 1))
	}
	for range w.cfg.Watchers {
		w.addWatcher()
	}
}

func (w *world) anyNode() *node { return pick(w, w.members()...) }

func (w *world) patience() time.Duration {
	return pick[time.Duration](w, 1, 1, 5) * w.cfg.ElectionTimeout
}

// keep renews a lease at a third of its TTL, as clientv3 does, and grants it again whenever it is gone.
func (w *world) keep(lease int64) {
	if w.clients.stopped {
		return
	}
	gap := time.Duration(ttlOf(lease)) * time.Second / 3
	w.after(gap, func() { w.keep(lease) })
	w.call(w.anyNode(), model.Request{Kind: model.Renew, Lease: lease}, w.patience(), func(c *call) {
		if c.reply.Refusal == model.NoLease && !w.clients.stopped {
			w.call(w.anyNode(), model.Request{Kind: model.Grant, Lease: lease}, w.patience(), func(*call) {})
		}
	})
}

// call sends a request to a member, and calls done when it returns or its caller gives up.
func (w *world) call(n *node, r model.Request, patience time.Duration, done func(*call)) *call {
	c := w.clients.ownCall(w.now, r)
	p := n.proc
	finish := func() {
		if !c.over {
			c.over, c.returnedAt = true, w.now
			w.after(time.Microsecond, func() { done(c) })
		}
	}
	if p == nil || !p.listens() {
		w.after(w.cfg.Latency, finish)
		return c
	}
	w.notef("%v is sent %v", n, c.request)
	// answer is called with a reply, or else with the reason that there is none.
	answer := func(reply model.Reply, err error) {
		if !c.over {
			p.checkAnswer(c, reply, err)
			finish()
		}
	}
	cancel := func() {}
	p.later(0, func() {
		if !c.over {
			cancel = p.serve(c.request, answer)
		}
	})
	w.after(patience, func() {
		if !c.over {
			w.notef("#%d is given up", c.request.ID)
			finish()
			p.later(0, func() { cancel() })
		}
	})
	return c
}

// serve does for a request what the API does, and returns the way to cancel it.
func (p *process) serve(r model.Request, answer func(model.Reply, error)) (cancel func()) {
	switch r.Kind {
	case model.Get:
		read := &replica.Read{Done: func(err error) {
			if err != nil {
				answer(model.Reply{}, err)
			} else {
				p.later(p.around(p.cfg.DiskLatency/10), func() { answer(p.read(r)) })
			}
		}}
		p.do(func(c *core.Core) {
			if c.Current() {
				read.Done(nil)
			} else {
				c.Read(read)
			}
		})
		return read.Cancel
	case model.Renew, model.TimeLeft:
		query := &leasetime.Query{ID: r.Lease, Renew: r.Kind == model.Renew, Done: func(_ time.Duration, found bool, err error) {
			if found {
				answer(model.Reply{}, err)
			} else {
				answer(model.Reply{Refusal: model.NoLease}, err)
			}
		}}
		p.do(func(c *core.Core) { c.AskLease(query) })
		return query.Cancel
	}
	encrypted, err := p.encrypt(p.commandOf(r))
	if err != nil {
		answer(model.Reply{}, err)
		return func() {}
	}
	proposal, err := replica.NewProposal(encrypted)
	p.must(err)
	proposal.Done = func(result state.Result) {
		p.reachIf(proposal.Timing.Attempts > 1, Reproposed)
		if unread, ok := errors.AsType[*kv.Unread](result.Err); ok {
			p.reach(ReplyReadLater)
			p.look(func(view *state.View) { result = state.Result{Response: unread.Response, Err: view.Fill(unread)} })
			if result.Err != nil {
				result.Err = replica.ErrOutcomeUnknown // the client learns no more than that
			}
		}
		if errors.Is(result.Err, state.ErrNoSpace) && p.beganMixed() && p.clients.calls[r.ID-1].index == 0 { // by the proposer, as in etcd
			p.checkAlarmHasCause(result.Err)
			result.Err = replica.ErrOverloaded
		}
		if isTurnedAway(result.Err) || errors.Is(result.Err, replica.ErrOutcomeUnknown) {
			answer(model.Reply{}, result.Err)
		} else {
			answer(p.replyOf(result.Response, result.Err), nil)
		}
	}
	p.do(func(c *core.Core) { c.Propose(proposal) })
	return proposal.Cancel
}

func isTurnedAway(err error) bool {
	return errors.Is(err, errStopped) || errors.Is(err, core.ErrFenced) || errors.Is(err, replica.ErrHalted) || errors.Is(err, replica.ErrOverloaded) ||
		errors.Is(err, state.ErrNoKeyYet) || errors.Is(err, core.ErrLevelTooLow) || errors.Is(err, state.ErrLevelTooLow)
}

// read answers from the member's state as it is, and checks that and an older revision against the model at that index.
func (p *process) read(r model.Request) (reply model.Reply, damage error) {
	p.look(func(view *state.View) {
		request := rangeOf(r)
		get := func(caller model.Caller) model.Reply {
			response, err := view.Range(p.callerOf(caller, r.ID), request)
			if p.metDamage(err) {
				damage = err
				p.reach(ReadFoundDamage)
			}
			return p.replyOf(response, err)
		}
		if reply = get(r.Caller); p.tainted || damage != nil {
			return
		}
		now := p.ledger.stateAt(p.node, view)
		if _, want := now.Step(r); reply != want {
			p.failf("%v reads %v at index %d:\n got %v\nwant %v", p, r, view.Index(), reply, want)
		}
		request.Revision = max(now.Revision-p.rng.Int64N(8), 1)
		want := model.Reply{Refusal: model.Compacted}
		if request.Revision >= now.Compacted {
			want = model.Reply{Revision: now.Revision}
			copy(want.Records[r.Key:], p.ledger.revisionsFrom(request.Revision)[0].keys[r.Key:r.End])
		}
		if got := get(model.Caller{}); got != want && damage == nil {
			p.failf("%v reads revision %d at index %d:\n got %v\nwant %v", p, request.Revision, view.Index(), got, want)
		}
	})
	return reply, damage
}

// checkAnswer takes what a caller is told.
func (p *process) checkAnswer(c *call, reply model.Reply, err error) {
	r := c.request
	if err != nil {
		p.notef("#%d fails: %v", r.ID, err)
		p.reachIf(errors.Is(err, replica.ErrOutcomeUnknown) && !p.ended && p.status.Fenced == "", OutcomeUnknown)
		if c.turnedAway = isTurnedAway(err); c.turnedAway && c.index != 0 {
			p.failf("%v was applied at index %d, and its caller is told: %w", r, c.index, err)
		}
		return
	}
	if p.tainted {
		return
	}
	p.notef("#%d returns %v", r.ID, reply)
	c.answered, c.reply = true, reply
	if isWrite := r.Kind != model.Get && r.Kind != model.Renew && r.Kind != model.TimeLeft; isWrite && (c.index == 0 || reply != c.due) {
		p.failf("%v answers %v with %v, and the log has it at index %d with %v", p, r, reply, c.index, c.due)
	}
	if r.Kind == model.Get && reply.Refusal == "" && reply.Revision < c.floor {
		p.failf("a stale read: %v answers %v from revision %d, though %d was acknowledged before", p, r, reply.Revision, c.floor)
	}
	cs := &p.clients
	cs.revision = max(cs.revision, reply.Revision)
	for key, record := range reply.Records {
		cs.modified[key] = max(cs.modified[key], record.Modified)
	}
	switch {
	case reply.Refusal == model.BadToken: // it logs in again
		cs.password = p.ledger.state.GuestPassword
	case r.Kind == model.Put && reply.Refusal == "" || reply.Swapped:
		cs.modified[r.Key] = reply.Revision
	}
}
