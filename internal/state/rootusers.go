package state

import (
	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/quoinkv/quoin/internal/state/auth"
)

// SetRootUsers is SetAuth for a new cluster, which has auth on if there are any users. They hold the root role.
func (b *Builder) SetRootUsers(users []*authpb.User) error {
	if len(users) == 0 {
		return nil
	}
	// At auth revision 1, View.Encrypt still takes the cluster for a new one, and holds writes back for the first key.
	return b.SetAuth(true, 1, users, []*authpb.Role{{Name: []byte(auth.Root)}})
}
