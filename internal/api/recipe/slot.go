package recipe

import (
	"context"
	"sync"
)

// slots orders this member's calls for each key of a waitlist. A call that joined while a canceled one had yet to
// leave would void that leave, and could not tell in its own that nobody was given the lock.
type slots struct {
	mu    sync.Mutex
	byKey map[string]*slot
}

type slot struct {
	calls int // guarded by slots.mu
	// turn is held to join, and guards last.
	turn chan struct{}
	// last is the latest call to have joined: the only one whose leave can take effect.
	last attempt
}

// An attempt is one call's stay in a slot. The zero value is none.
type attempt struct{ givenUp, ended <-chan struct{} }

// use returns the slot of a key, which is kept until done is called.
func (all *slots) use(key string) (s *slot, done func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if s = all.byKey[key]; s == nil {
		if all.byKey == nil {
			all.byKey = map[string]*slot{}
		}
		s = &slot{turn: make(chan struct{}, 1)}
		all.byKey[key] = s
	}
	s.calls++
	return s, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if s.calls--; s.calls == 0 {
			delete(all.byKey, key)
		}
	}
}

// admit runs join once no other call is joining or leaving. A call that only waits for the lock delays nobody.
func (s *slot) admit(ctx context.Context, a attempt, join func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-s.last.givenUp:
		select {
		case <-s.last.ended:
		case <-ctx.Done():
			return ctx.Err()
		}
	default:
	}
	if err := join(); err != nil {
		return err
	}
	s.last = a
	return nil
}
