package api

import (
	"context"
	"sync"
)

// places orders this member's calls for each key of a waitlist. A call that joined while a canceled one had yet to
// leave would void that leave, and could not tell in its own that nobody was given the lock.
type places struct {
	mu    sync.Mutex
	byKey map[string]*place
}

type place struct {
	calls int // guarded by places.mu
	// turn is held to join, and guards last.
	turn chan struct{}
	// last is the latest call to have joined: the only one whose leave can take effect.
	last attempt
}

// An attempt is one call's stay in a place. The zero value is none.
type attempt struct{ givenUp, ended <-chan struct{} }

// use returns the place of a key, which is kept until done is called.
func (ps *places) use(key string) (p *place, done func()) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p = ps.byKey[key]; p == nil {
		if ps.byKey == nil {
			ps.byKey = map[string]*place{}
		}
		p = &place{turn: make(chan struct{}, 1)}
		ps.byKey[key] = p
	}
	p.calls++
	return p, func() {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		if p.calls--; p.calls == 0 {
			delete(ps.byKey, key)
		}
	}
}

// admit runs join once no other call is joining or leaving. A call that only waits for the lock delays nobody.
func (p *place) admit(ctx context.Context, a attempt, join func() error) error {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-p.last.givenUp:
		select {
		case <-p.last.ended:
		case <-ctx.Done():
			return ctx.Err()
		}
	default:
	}
	if err := join(); err != nil {
		return err
	}
	p.last = a
	return nil
}
