package quoin

import (
	"context"
	"encoding/json"
	"io"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/transfer/convert"
)

const (
	methodLeftovers   = "files.leftovers"
	maxLeftoversBytes = 1 << 20
)

// serveLeftovers tells the other members which unused files this one keeps, and returns the way to ask any member that.
func serveLeftovers(m *member.Member, files datadir.Options) func(context.Context, uint64) ([]string, error) {
	m.Peers().Handle(methodLeftovers, func(_ context.Context, _ uint64, _ []byte, reply io.Writer) error {
		paths, err := convert.Leftovers(files)
		if err != nil {
			return err
		}
		return json.NewEncoder(reply).Encode(paths)
	})
	return func(ctx context.Context, id uint64) (paths []string, err error) {
		if id == m.Status().ID {
			return convert.Leftovers(files)
		}
		reply, err := m.Peers().Call(ctx, id, methodLeftovers, nil)
		if err != nil {
			return nil, err
		}
		defer reply.Close()
		err = json.NewDecoder(io.LimitReader(reply, maxLeftoversBytes)).Decode(&paths)
		return paths, err
	}
}
