package auth

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/tidwall/btree"
	"go.etcd.io/etcd/api/v3/authpb"
)

// role holds permissions as they were granted, and in the form that checks use. A change is made to a clone.
type role struct {
	grants     *btree.BTreeG[numbered]
	lastNumber uint64
	keyBytes   int
	covered    [2]*coverage // by access
}

// numbered is a permission, and its position in the order of its role's grants.
type numbered struct {
	*authpb.Permission
	number uint64
}

type access int

const (
	read access = iota
	write
)

func newRole(lastNumber uint64) *role {
	byRange := func(a, b numbered) bool {
		return cmp.Or(bytes.Compare(a.Key, b.Key), bytes.Compare(a.RangeEnd, b.RangeEnd), cmp.Compare(a.number, b.number)) < 0
	}
	return &role{grants: btree.NewBTreeGOptions(byRange, btree.Options{NoLocks: true}), lastNumber: lastNumber}
}

func (r *role) clone() *role {
	next := *r
	next.grants = r.grants.Copy()
	return &next
}

// What a permission, and the binding of a role to a user, count as beside their names and keys.
const (
	permissionBytes = 512
	bindingBytes    = 64
)

func (r *role) grantBytes(name string) int {
	return r.keyBytes + r.grants.Len()*(len(name)+permissionBytes)
}

func (r *role) add(g numbered) {
	r.grants.Set(g)
	r.count(g.Permission, 1)
}

func (r *role) remove(g numbered) {
	r.grants.Delete(g)
	r.count(g.Permission, -1)
}

func (r *role) count(p *authpb.Permission, step int) {
	r.keyBytes += step * (len(p.Key) + len(p.RangeEnd))
	end := p.RangeEnd
	switch {
	case len(end) == 0:
		end = append(slices.Clip(p.Key), 0)
	case openEnded(end):
		end = nil
	case bytes.Compare(p.Key, end) >= 0:
		return // only old versions of etcd let such a range in
	}
	for a, only := range [...]authpb.Permission_Type{read: authpb.Permission_READ, write: authpb.Permission_WRITE} {
		if p.PermType == only || p.PermType == authpb.Permission_READWRITE {
			r.covered[a] = r.covered[a].count(p.Key, end, step)
		}
	}
}

func openEnded(rangeEnd []byte) bool { return len(rangeEnd) == 1 && rangeEnd[0] == 0 }

// on returns the permissions on exactly this range, oldest first. Only an import and level 0 bring more than one.
func (r *role) on(key, rangeEnd []byte) (found []numbered) {
	r.grants.Ascend(numbered{Permission: &authpb.Permission{Key: key, RangeEnd: rangeEnd}}, func(g numbered) bool {
		same := bytes.Equal(g.Key, key) && bytes.Equal(g.RangeEnd, rangeEnd)
		if same {
			found = append(found, g)
		}
		return same
	})
	return found
}

func (r *role) hasOlderWithKey(than numbered) (found bool) {
	r.grants.Ascend(numbered{Permission: &authpb.Permission{Key: than.Key}}, func(g numbered) bool {
		same := bytes.Equal(g.Key, than.Key)
		found = same && g.number < than.number
		return same && !found
	})
	return found
}

// permissions are in etcd's order: by key, and those with equal keys in the order of their grants.
func (r *role) permissions() (permissions []*authpb.Permission) {
	grants := r.grants.Items()
	slices.SortFunc(grants, func(a, b numbered) int { return cmp.Or(bytes.Compare(a.Key, b.Key), cmp.Compare(a.number, b.number)) })
	for _, g := range grants {
		permissions = append(permissions, g.Permission)
	}
	return permissions
}
