package dispatch

import (
	"errors"
	"testing"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/rpc"
	"github.com/quoinkv/quoin/internal/config"
)

func TestStreamsAreBoundedAndOneHostCannotTakeThemAll(t *testing.T) {
	const maxStreams = 100_000
	budget, err := flow.NewBudget(config.Config{}, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer budget.Close()
	d, c := New(t.Context(), rpc.Options{Budget: budget}), &call{Call: rpc.Call{Context: t.Context(), Flow: budget.Open("host", nil)}}
	budget.Streams.Force("host", maxStreams)
	if err := d.open.add(c); !errors.Is(err, rpc.ErrTooManyStreams) {
		t.Errorf("the host that has them all got %v", err)
	}
	c.Flow.Client = "another"
	if err := d.open.add(c); err != nil {
		t.Errorf("another host got %v", err)
	}
}
