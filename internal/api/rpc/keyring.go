package rpc

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// keyringService manages the data keys of encryption at rest.
type keyringService struct {
	quoinpb.UnimplementedKeyringServer
	store
	leftovers func(ctx context.Context, member uint64) ([]string, error)
}

// leftoversTimeout bounds the wait for a member that is down.
const leftoversTimeout = 2 * time.Second

// withLeftovers adds what only each member can tell, since its disk is no part of the replicated state.
func (s keyringService) withLeftovers(ctx context.Context, status *quoinpb.KeyringStatus) *quoinpb.KeyringStatus {
	if len(status.Keys) == 0 {
		return status
	}
	poll.All(ctx, leftoversTimeout, status.Members, func(ctx context.Context, m *quoinpb.KeyringStatus_Member) (err error) {
		if m.Leftovers, err = s.leftovers(ctx, m.Id); err != nil {
			m.Unchecked = strings.ToValidUTF8(err.Error(), "?")
		}
		return err
	})
	return status
}

func (s keyringService) List(ctx context.Context, _ *quoinpb.ListKeysRequest) (*quoinpb.KeyringStatus, error) {
	view, err := s.latestView(ctx)
	if err != nil {
		return nil, err
	}
	status := keyringStatus(view)
	view.Release()
	return s.withLeftovers(ctx, status), nil
}

// active returns the latest keyring, or why encryption is not on.
func (s keyringService) active(ctx context.Context) (*keyring.State, error) {
	view, err := s.latestView(ctx)
	if err != nil {
		return nil, err
	}
	defer view.Release()
	ring := view.Keyring()
	if !ring.Active() {
		return nil, fmt.Errorf("%w: %s", keyring.ErrOff, keyringStatus(view).Waiting)
	}
	return ring, nil
}

func (s keyringService) Rotate(ctx context.Context, _ *quoinpb.RotateKeyRequest) (*quoinpb.KeyringStatus, error) {
	ring, err := s.active(ctx)
	if err != nil {
		return nil, err
	}
	var material [keyring.KeyBytes]byte
	_, _ = rand.Read(material[:]) // it never fails
	change, err := ring.Addition(material, nil)
	if err != nil {
		return nil, err
	}
	return s.change(ctx, change)
}

func (s keyringService) Remove(ctx context.Context, r *quoinpb.RemoveKeyRequest) (*quoinpb.KeyringStatus, error) {
	if _, err := s.active(ctx); err != nil {
		return nil, err
	}
	return s.change(ctx, &command.KeyringChange{Change: &command.KeyringChange_Remove_{Remove: &command.KeyringChange_Remove{Id: r.Id}}})
}

func (s keyringService) change(ctx context.Context, change *command.KeyringChange) (*quoinpb.KeyringStatus, error) {
	if err := s.propose(ctx, &command.Command{Op: &command.Command_Keyring{Keyring: change}}); err != nil {
		return nil, err
	}
	return s.withLeftovers(ctx, flow.Peek(s.member, keyringStatus)), nil
}

func keyringStatus(view *state.View) *quoinpb.KeyringStatus {
	ring, c := view.Keyring(), view.Cluster()
	pass := ring.Pass()
	status := &quoinpb.KeyringStatus{Resealing: pass.Running}
	if pass.Running {
		status.ResealedBytes, status.TotalBytes = min(pass.DoneBytes, pass.TotalBytes), pass.TotalBytes
	}
	if agreed, err := ring.Agreed(c); err != nil {
		status.Waiting = err.Error()
	} else if agreed != ring.Wrapper() {
		status.Waiting = "every member holds key " + agreed.String() + ", which takes effect once all of them are running"
	}
	if ring.Active() {
		status.Wrapper = ring.Wrapper().String()
	}
	oldInUse := ring.InUse(c) != nil
	for i, key := range ring.Keys() {
		active := i == len(ring.Keys())-1
		status.Keys = append(status.Keys, &quoinpb.KeyringStatus_Key{Id: key.ID, CreatedMs: key.CreatedMs, Active: active, InUse: active || oldInUse})
	}
	for _, m := range c.Members() {
		_, due := ring.PurgeDue(m.ID)
		listed := &quoinpb.KeyringStatus_Member{Id: m.ID, Name: m.Name, Purged: ring.Active() && !pass.Running && !due}
		for _, f := range ring.Holder(m.ID).Fingerprints {
			listed.Fingerprints = append(listed.Fingerprints, f.String())
		}
		status.Members = append(status.Members, listed)
	}
	return status
}
