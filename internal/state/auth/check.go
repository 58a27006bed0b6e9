package auth

import (
	"bytes"
	"iter"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/command"
)

// LeaseKeys yields the keys that a lease holds, and none for a lease that does not exist.
type LeaseKeys = func(id int64) iter.Seq[[]byte]

// rights is what one caller may do.
type rights struct {
	state *State
	all   bool
	user  *User // nil for a certificate whose name is no user's
}

func (s *State) rightsOf(c *command.Caller) (rights, error) {
	if !s.enabled || c.GetProof() == command.Caller_INTERNAL {
		return rights{all: true}, nil
	}
	user, exists := s.users.Get(c.GetUser())
	switch c.GetProof() {
	case command.Caller_CREDENTIAL:
		if !exists || user.CredentialID != c.CredentialId || user.hasLoggedOut(c) {
			return rights{}, ErrInvalidToken
		}
	case command.Caller_FOREIGN_JWT:
		if !exists {
			return rights{}, ErrInvalidToken
		}
		if c.AuthRevision < user.CredentialRevision {
			return rights{}, ErrOldRevision
		}
	case command.Caller_CERTIFICATE:
	default:
		return rights{}, ErrUserEmpty
	}
	return rights{state: s, user: user, all: exists && user.HasRole(Root)}, nil
}

// Identify checks that the caller has shown an identity, and that it still holds. Like every check, it passes
// anybody while auth is off.
func (s *State) Identify(c *command.Caller) error {
	_, err := s.rightsOf(c)
	return err
}

// RequireRoot checks that the caller holds the root role.
func (s *State) RequireRoot(c *command.Caller) error {
	r, err := s.rightsOf(c)
	switch {
	case err != nil || r.all:
		return err
	case c.User == "":
		return ErrUserEmpty
	case r.user == nil:
		return ErrUserNotFound
	}
	return ErrPermissionDenied
}

// check runs allowed only for a caller whose rights have limits.
func (s *State) check(c *command.Caller, allowed func(rights) bool) error {
	r, err := s.rightsOf(c)
	if err == nil && !r.all && !allowed(r) {
		return ErrPermissionDenied
	}
	return err
}

// MayRead checks a key, or a range given in etcd's way.
func (s *State) MayRead(c *command.Caller, key, end []byte) error {
	return s.check(c, func(r rights) bool { return r.cover(read, key, end) })
}

// MayReadAll checks each of some keys, such as those of a lease.
func (s *State) MayReadAll(c *command.Caller, keys iter.Seq[[]byte]) error {
	return s.check(c, func(r rights) bool { return r.coverAll(read, keys) })
}

// MayWriteAll checks each of some keys. Revoking or renewing a lease needs it for the keys of that lease.
func (s *State) MayWriteAll(c *command.Caller, keys iter.Seq[[]byte]) error {
	return s.check(c, func(r rights) bool { return r.coverAll(write, keys) })
}

// MayWriteAny checks that the caller may write at least one key of a range.
func (s *State) MayWriteAny(c *command.Caller, key, end []byte) error {
	return s.check(c, func(r rights) bool {
		return r.user != nil && slices.ContainsFunc(r.user.Roles, func(name string) bool {
			role, exists := s.roles.Get(name)
			return exists && role.covered[write].touches(key, end)
		})
	})
}

// MayPut checks a put, with its prev_kv and its lease.
func (s *State) MayPut(c *command.Caller, put *pb.PutRequest, leaseKeys LeaseKeys) error {
	return s.check(c, func(r rights) bool { return r.allowPut(put, leaseKeys, nil) })
}

// MayDelete checks a delete, with its prev_kv.
func (s *State) MayDelete(c *command.Caller, del *pb.DeleteRangeRequest) error {
	return s.check(c, func(r rights) bool { return r.allowDelete(del) })
}

// MayTxn checks every compare and operation of a transaction, in both branches and at every depth.
func (s *State) MayTxn(c *command.Caller, txn *pb.TxnRequest, leaseKeys LeaseKeys) error {
	return s.check(c, func(r rights) bool { return r.allowTxn(txn, leaseKeys, map[int64]bool{}) })
}

// allowPut notes in passed, if that is not nil, the leases that it need not walk again.
func (r rights) allowPut(put *pb.PutRequest, leaseKeys LeaseKeys, passed map[int64]bool) bool {
	if !r.cover(write, put.GetKey(), nil) || put.GetPrevKv() && !r.cover(read, put.Key, nil) {
		return false
	}
	if id := put.GetLease(); id != 0 && !passed[id] {
		if !r.coverAll(write, leaseKeys(id)) {
			return false
		}
		if passed != nil {
			passed[id] = true
		}
	}
	return true
}

func (r rights) allowDelete(del *pb.DeleteRangeRequest) bool {
	return r.cover(write, del.GetKey(), del.GetRangeEnd()) && (!del.GetPrevKv() || r.cover(read, del.Key, del.RangeEnd))
}

func (r rights) allowTxn(txn *pb.TxnRequest, leaseKeys LeaseKeys, passed map[int64]bool) bool {
	for _, compare := range txn.GetCompare() {
		if !r.cover(read, compare.GetKey(), compare.GetRangeEnd()) {
			return false
		}
	}
	for _, branch := range [][]*pb.RequestOp{txn.GetSuccess(), txn.GetFailure()} {
		for _, op := range branch {
			allowed := false
			switch op := op.GetRequest().(type) {
			case *pb.RequestOp_RequestRange:
				allowed = r.cover(read, op.RequestRange.GetKey(), op.RequestRange.GetRangeEnd())
			case *pb.RequestOp_RequestPut:
				allowed = r.allowPut(op.RequestPut, leaseKeys, passed)
			case *pb.RequestOp_RequestDeleteRange:
				allowed = r.allowDelete(op.RequestDeleteRange)
			case *pb.RequestOp_RequestTxn:
				allowed = r.allowTxn(op.RequestTxn, leaseKeys, passed)
			}
			if !allowed {
				return false
			}
		}
	}
	return true
}

func (r rights) coverAll(a access, keys iter.Seq[[]byte]) bool {
	for key := range keys {
		if !r.cover(a, key, nil) {
			return false
		}
	}
	return true
}

// cover reports whether the caller's roles, taken together, hold the whole range. An empty range counts as its key.
func (r rights) cover(a access, key, end []byte) bool {
	open := openEnded(end)
	for {
		reach, held := r.reach(a, key)
		if !held {
			return false
		}
		if reach == nil || !open && bytes.Compare(reach, end) >= 0 {
			return true
		}
		key = reach
	}
}

// reach is that of the first of the caller's roles that holds key.
func (r rights) reach(a access, key []byte) (end []byte, held bool) {
	if r.user == nil {
		return nil, false
	}
	for _, name := range r.user.Roles {
		if role, exists := r.state.roles.Get(name); exists {
			if end, held := role.covered[a].reach(key); held {
				return end, true
			}
		}
	}
	return nil, false
}

// RolesFor returns those of a user's roles that let it read a key, and those that let it write.
func (s *State) RolesFor(user *User, key []byte) (readers, writers []string) {
	for _, name := range user.Roles {
		alone := rights{state: s, user: &User{Roles: []string{name}}}
		if name == Root || alone.cover(read, key, nil) {
			readers = append(readers, name)
		}
		if name == Root || alone.cover(write, key, nil) {
			writers = append(writers, name)
		}
	}
	return readers, writers
}
