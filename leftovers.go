package quoin

import (
	"context"
	"encoding/json"
	"io"

	"github.com/quoinkv/quoin/internal/api"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/transfer/convert"
)

const (
	methodLeftovers   = "files.leftovers"
	maxLeftoversBytes = 1 << 20
)

// diskInspector adds to the inspect service what `quoin keyring list` must know of each member's disk.
type diskInspector struct {
	*inspect.Service
	member *member.Member
	files  datadir.Options
}

var _ api.LeftoverFinder = diskInspector{}

func newDiskInspector(service *inspect.Service, m *member.Member, files datadir.Options) diskInspector {
	m.Peers().Handle(methodLeftovers, func(_ context.Context, _ uint64, _ []byte, reply io.Writer) error {
		paths, err := convert.Leftovers(files)
		if err != nil {
			return err
		}
		return json.NewEncoder(reply).Encode(paths)
	})
	return diskInspector{service, m, files}
}

// Leftovers implements api.LeftoverFinder.
func (d diskInspector) Leftovers(ctx context.Context, id uint64) (paths []string, err error) {
	if id == d.member.Status().ID {
		return convert.Leftovers(d.files)
	}
	reply, err := d.member.Peers().Call(ctx, id, methodLeftovers, nil)
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	err = json.NewDecoder(io.LimitReader(reply, maxLeftoversBytes)).Decode(&paths)
	return paths, err
}
