package token

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/auth"
)

const (
	// The table is saved and passed on, if it has changed, twenty times in each TTL but within these bounds.
	minInterval = 50 * time.Millisecond
	maxInterval = time.Second
	// askTimeout bounds the wait for one member's answer, and closeTimeout the same at shutdown.
	askTimeout   = 2 * time.Second
	closeTimeout = 200 * time.Millisecond
)

// ErrUnsure means that a token has ended as far as this member knows, but that it may be in use on members which
// cannot be reached.
var ErrUnsure = errors.New("too few members answer to tell whether the token has expired")

// usage keeps one member's table saved, and in step with those of the others.
type usage struct {
	host  Host
	log   *slog.Logger
	epoch uint64

	mu    sync.Mutex
	table *table
	// confirmedMs is when the last round began that a majority answered. A token whose deadline lay before it has ended.
	confirmedMs int64
	// wanted is closed when the next round to begin has ended. It is nil while nobody waits for one.
	wanted chan struct{}
	// streams has what to call when an open stream's token is logged out.
	streams map[*func()]*Proof

	peers map[uint64]*progress // belongs to run

	saving sync.Mutex
	saved  uint64

	wake chan struct{}
	stop context.CancelFunc
	done chan struct{}
}

// progress is how far two members have come with each other's tables.
type progress struct {
	met          bool
	told         uint64 // the version of ours that it has
	epoch, heard uint64 // the version of its table that we have
}

func startUsage(ttl time.Duration, host Host, log *slog.Logger) *usage {
	u := &usage{
		host: host, log: log, epoch: NewID(), table: newTable(ttl), peers: map[uint64]*progress{},
		streams: map[*func()]*Proof{}, wake: make(chan struct{}, 1), done: make(chan struct{}),
	}
	u.load()
	host.Answer(u.answer)
	var ctx context.Context
	ctx, u.stop = context.WithCancel(context.Background())
	go u.run(ctx, min(max(ttl/20, minInterval), maxInterval))
	return u
}

func (u *usage) close() {
	u.stop()
	<-u.done
}

func (u *usage) firstDeadline() int64 { return u.table.FirstDeadline(time.Now()) }

// use extends a token's life. Before it calls a token expired, it asks the other members whether they have seen it.
func (u *usage) use(ctx context.Context, token simpleToken) error {
	arrived := time.Now()
	for asked := false; ; asked = true {
		u.mu.Lock()
		// The call is judged as of its arrival, however long the others take to answer.
		untilMs, live := u.table.Use(token.ID, token.FirstDeadlineMs, arrived)
		ended := untilMs < u.confirmedMs
		u.mu.Unlock()
		switch {
		case live:
			return nil
		case ended:
			return auth.ErrInvalidToken
		case asked:
			return ErrUnsure
		}
		if err := u.awaitRound(ctx); err != nil {
			return err
		}
	}
}

// awaitRound has every other member asked, and waits until each has answered or failed to.
func (u *usage) awaitRound(ctx context.Context) error {
	u.mu.Lock()
	if u.wanted == nil {
		u.wanted = make(chan struct{})
	}
	round := u.wanted
	u.mu.Unlock()
	select {
	case u.wake <- struct{}{}:
	default:
	}
	select {
	case <-round:
	case <-u.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

func (u *usage) hold(token simpleToken) (release func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.table.Hold(token.ID)
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.table.Release(token.ID, token.FirstDeadlineMs, time.Now())
	}
}

func (u *usage) run(ctx context.Context, interval time.Duration) {
	defer close(u.done)
	// Saving has a goroutine of its own, so that neither a silent member nor a slow disk holds up the other.
	var saver sync.WaitGroup
	defer saver.Wait()
	saver.Go(func() { u.keepSaved(ctx, interval) })

	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ticker.C:
		case <-u.wake:
		case <-ctx.Done():
		}
		u.round(ctx)
	}
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	u.round(closing)
}

// round exchanges deadlines with each member that lacks some of ours or has not been met, and with all of them if a
// caller waits. While auth is off, or no token is in use, it sends nothing.
func (u *usage) round(ctx context.Context) {
	began := time.Now()
	u.mu.Lock()
	wanted, version := u.wanted, u.table.Version()
	u.wanted = nil
	u.mu.Unlock()
	if wanted != nil {
		defer close(wanted)
	} else if state, _ := u.host.Auth(); !state.Enabled() {
		return
	}

	others, majority := u.host.Others()
	maps.DeleteFunc(u.peers, func(id uint64, _ *progress) bool { return !slices.Contains(others, id) })
	var due []uint64
	for _, id := range others {
		if u.peers[id] == nil {
			u.peers[id] = &progress{}
		}
		if p := u.peers[id]; wanted != nil || !p.met || p.told < version {
			due = append(due, id)
		}
	}
	results := poll.All(ctx, askTimeout, due, func(ctx context.Context, id uint64) error { return u.exchange(ctx, id, u.peers[id]) })
	answered := len(slices.DeleteFunc(results, func(err error) bool { return err != nil }))
	if wanted != nil && answered >= majority {
		u.mu.Lock()
		u.confirmedMs = began.UnixMilli()
		u.mu.Unlock()
	}
}

func (u *usage) exchange(ctx context.Context, member uint64, p *progress) error {
	u.mu.Lock()
	news, version := u.table.Since(p.told), u.table.Version()
	u.mu.Unlock()
	question, err := proto.Marshal(&Exchange{Deadlines: news, Epoch: p.epoch, Version: p.heard})
	if err != nil {
		return err
	}
	data, err := u.host.Ask(ctx, member, question)
	if err != nil {
		return err
	}
	var answer Exchange
	if err := proto.Unmarshal(data, &answer); err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.table.Merge(answer.Deadlines, time.Now())
	u.endStreams()
	*p = progress{met: true, told: version, epoch: answer.Epoch, heard: answer.Version}
	return nil
}

func (u *usage) answer(data []byte) ([]byte, error) {
	var question Exchange
	if err := proto.Unmarshal(data, &question); err != nil {
		return nil, err
	}
	if question.Epoch != u.epoch {
		question.Version = 0
	}
	u.mu.Lock()
	news := u.table.Since(question.Version)
	u.table.Merge(question.Deadlines, time.Now())
	u.endStreams()
	version := u.table.Version()
	u.mu.Unlock()
	return proto.Marshal(&Exchange{Deadlines: news, Epoch: u.epoch, Version: version})
}

func (u *usage) load() {
	var saved Deadlines
	data, err := u.host.Load()
	if err == nil {
		err = proto.Unmarshal(data, &saved)
	}
	if err != nil {
		u.log.Warn("cannot read when tokens were last used; the other members will be asked", "error", err)
		return
	}
	u.table.Merge(&saved, time.Now())
	u.saved = u.table.Version()
}

func (u *usage) keepSaved(ctx context.Context, interval time.Duration) {
	for failing, stopping := false, false; !stopping; {
		stopping = poll.Pause(ctx, interval) != nil
		err := u.save()
		if err != nil && !failing {
			u.log.Warn("cannot save when tokens were last used; a restart of all members may end some early", "error", err)
		}
		failing = err != nil
	}
}

func (u *usage) save() error {
	u.saving.Lock()
	defer u.saving.Unlock()
	u.mu.Lock()
	u.table.Tick(time.Now())
	version := u.table.Version()
	if version == u.saved {
		u.mu.Unlock()
		return nil
	}
	all := u.table.Since(0)
	u.mu.Unlock()
	data, err := proto.Marshal(all)
	if err == nil {
		err = u.host.Save(data)
	}
	if err == nil {
		u.saved = version
	}
	return err
}
