package salvage

import (
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

func TestTheFirstStateIsFoundWithOrWithoutRootUsers(t *testing.T) {
	root := []*authpb.User{{Name: []byte("root"), Password: []byte("hash"), Roles: []string{"root"}}}
	for _, foundedWith := range [][]*authpb.User{root, nil} {
		w, disk := &world{t: t}, simdisk.New()
		storage := w.storage(disk)
		storage.History = &command.History{Cause: command.History_FOUNDED}
		check(t, datadir.Create(storage, identity, func(b *state.Builder) error {
			b.Members = []cluster.Member{founder}
			return b.SetRootUsers(foundedWith)
		}))
		check(t, disk.RemoveAll(stateDir))
		opts := w.options(disk)
		opts.RootUsers, opts.AcceptLoss = root, false
		if r, err := Run(t.Context(), opts); err != nil || r.Outcome != Exact {
			t.Errorf("founded with %d users: %+v, %v", len(foundedWith), r, err)
		}
	}
}
