package disaster

import (
	"context"
	"fmt"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// content is a state but for its revision. Every value, lease and user that a client makes is unique.
type content struct {
	keys   map[string]entry
	leases map[int64]int64
	users  map[string]bool
	auth   bool
}

type entry struct {
	value string
	lease int64
}

func emptyContent() content {
	return content{keys: map[string]entry{}, leases: map[int64]int64{}, users: map[string]bool{}}
}

func (c content) clone() content {
	return content{maps.Clone(c.keys), maps.Clone(c.leases), maps.Clone(c.users), c.auth}
}

// String is the same for equal contents, since fmt sorts maps.
func (c content) String() string {
	return fmt.Sprintf("keys %v, leases %v, users %v, auth %t", c.keys, c.leases, c.users, c.auth)
}

func load(source image.Source) (content, int64, error) {
	c := emptyContent()
	s, err := source.Read(context.Background(), func(r image.Record) error {
		if delete(c.keys, string(r.KV.Key)); !r.Deleted {
			c.keys[string(r.KV.Key)] = entry{string(r.KV.Value), r.KV.Lease}
		}
		return nil
	})
	for _, l := range s.Leases {
		c.leases[l.ID] = l.TTL
	}
	for _, u := range s.Auth.Users {
		c.users[string(u.Name)] = slices.Contains(u.Roles, "root")
	}
	c.auth = s.Auth.Enabled
	return c, s.Revision, err
}

// A version is a state that the cluster had, or may have had: its command's outcome can be unknown.
type version struct {
	content
	parent   *version
	children []*version
	// wrote says that its command made a revision.
	wrote bool
}

// find returns s, or the nearest state after it, with this content.
func (s *version) find(c content) *version {
	for queue, want := []*version{s}, c.String(); len(queue) > 0; queue = append(queue[1:], queue[0].children...) {
		if queue[0].String() == want {
			return queue[0]
		}
	}
	return nil
}

// atRevision returns what a restore to the revision that s wrote may give: s, or a later state of that revision in
// which auth has come on. A full backup may know only a later state of the revision, which must not have auth off
// where s had it on, unless that is the backup's own state.
func (s *version) atRevision(last backup.File, p backup.Point) []string {
	contents := []string{s.String()}
	for queue := slices.Clone(s.children); len(queue) > 0; queue = queue[1:] {
		next := queue[0]
		if next.wrote {
			continue
		}
		queue = append(queue, next.children...)
		if next.auth && !s.auth || last.Whole() && (next.auth || !s.auth || last.Revision == p.Revision) {
			contents = append(contents, next.String())
		}
	}
	return contents
}

// nextCommand draws a command that succeeds in s, and the state that it leads to.
func (w *world) nextCommand(s *version, revision int64) (*command.Command, *version) {
	w.serial++
	next := &version{content: s.clone(), parent: s}
	s.children = append(s.children, next)
	defer func() { w.real[next.String()] = true }()
	auth := func(change *command.AuthChange) (*command.Command, *version) {
		return &command.Command{Op: &command.Command_Auth{Auth: change}}, next
	}
	addUser := func(name string) (*command.Command, *version) {
		next.users[name] = false
		user := &command.AuthChange_Credential{User: name, PasswordHash: []byte("hash"), Id: uint64(w.serial)}
		return auth(&command.AuthChange{Change: &command.AuthChange_UserAdd{UserAdd: user}})
	}
	key, leases := fmt.Sprint("k", w.rand.IntN(5)), slices.Sorted(maps.Keys(s.leases))
	_, hasKey := s.keys[key]
	isRoot, hasRoot := s.users["root"]
	switch n := w.rand.IntN(100); {
	case n < 10:
		ttl := 100_000 + w.serial
		next.leases[w.serial] = ttl
		return &command.Command{Op: &command.Command_LeaseGrant{LeaseGrant: &pb.LeaseGrantRequest{ID: w.serial, TTL: ttl}}}, next
	case n < 18 && len(leases) > 0:
		id := pick(w, leases...)
		delete(next.leases, id)
		maps.DeleteFunc(next.keys, func(_ string, e entry) bool { return e.lease == id })
		next.wrote = len(next.keys) < len(s.keys)
		return &command.Command{Op: &command.Command_LeaseRevoke{LeaseRevoke: &pb.LeaseRevokeRequest{ID: id}}}, next
	case n < 23:
		return addUser(fmt.Sprint("u", w.serial))
	case n < 40 && !hasRoot:
		return addUser("root")
	case n < 40 && !isRoot:
		next.users["root"] = true
		return auth(&command.AuthChange{Change: &command.AuthChange_UserGrantRole{UserGrantRole: &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"}}})
	case n < 40 && !s.auth:
		next.auth = true
		return auth(&command.AuthChange{Change: &command.AuthChange_Enable_{Enable: &command.AuthChange_Enable{SigningKey: make([]byte, 32)}}})
	case n < 34:
		next.auth = false
		return auth(&command.AuthChange{Change: &command.AuthChange_Disable{Disable: &pb.AuthDisableRequest{}}})
	case n < 46 && hasKey:
		delete(next.keys, key)
		next.wrote = true
		return &command.Command{Op: &command.Command_DeleteRange{DeleteRange: &pb.DeleteRangeRequest{Key: []byte(key)}}}, next
	case n < 50 && w.compacts && s.wrote:
		return &command.Command{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: revision}}}, next
	}
	e := entry{value: fmt.Sprint("v", w.serial)}
	if len(leases) > 0 && w.chance(50) {
		e.lease = pick(w, leases...)
	}
	next.keys[key], next.wrote = e, true
	return &command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: []byte(key), Value: []byte(e.value), Lease: e.lease}}}, next
}
