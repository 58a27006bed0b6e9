package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// History returns the history that the applied state belongs to. Until the cluster has begun one, which takes
// command.HistoryLevel, it is how this directory came about. That has no ID, and is nil if no record was kept.
func (d *Dir) History() *command.History { return cmp.Or(d.members().History(), d.origin) }

// writeFirstOrigin records Options.History. The digest of a first state that was built here names the start.
func (d *directory) writeFirstOrigin(digest uint64) error {
	if d.History == nil {
		return nil
	}
	origin := proto.CloneOf(d.History)
	origin.Start = cmp.Or(origin.Start, state.Conceal(digest))
	return d.writeOrigin(origin)
}

func (d *directory) writeOrigin(origin *command.History) error {
	data, err := proto.Marshal(origin)
	if err != nil {
		return err
	}
	return d.writeSmall(d.path(originName), data)
}

func (d *directory) readOrigin() (*command.History, error) {
	origin := new(command.History)
	data, err := d.readSmall(d.path(originName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = proto.Unmarshal(data, origin)
	}
	if err != nil {
		return nil, fmt.Errorf("read how this member's history began: %w: %s", err, replaceAdvice)
	}
	return origin, nil
}
