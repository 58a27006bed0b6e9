package cli

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/quointest"
)

func TestLeaveAndUpgradeOnACluster(t *testing.T) {
	t.Parallel()
	c := quointest.NewCluster(t, 2, func(cfg *quoin.Config) { cfg.StrictReconfigCheck = false })
	leaver := c.Leader()
	stayer := c.Members()[0]
	if stayer == leaver {
		stayer = c.Members()[1]
	}
	for _, step := range []struct {
		through *quointest.Member
		args    string
		code    int
		want    string
	}{
		{leaver, "upgrade status", exitOK, stayer.Name()},
		{leaver, "leave --dry-run", exitOK, "Would remove " + leaver.Name()},
		{leaver, "leave nobody", exitNotFound, `no member has the name or ID "nobody"`},
		{stayer, "leave --json " + leaver.Name(), exitOK, fmt.Sprintf(`"id":"%x"`, leaver.ID())},
		{stayer, "leave", exitFailure, "last voter"},
		{stayer, "upgrade finalize --json", exitOK, `"changed":`},
		{stayer, "upgrade finalize", exitOK, "already"},
	} {
		var out bytes.Buffer
		args := append(strings.Fields(step.args), "--endpoints="+step.through.Endpoint(), "--dial-timeout=1m", "--command-timeout=1m")
		if code := newApp(nil, &out, &out, nil).run(t.Context(), args); code != step.code || !strings.Contains(out.String(), step.want) {
			t.Fatalf("%s exited with %d and printed %q, want %d and %q", step.args, code, &out, step.code, step.want)
		}
	}
}

func TestLeaveDoesNotGuessBetweenNamesakes(t *testing.T) {
	members := []*pb.Member{{ID: 0xa, Name: "default"}, {ID: 0xb, Name: "default"}, {ID: 0xc}}
	for _, who := range []string{"default", ""} {
		if m, err := memberByNameOrID(members, who); err == nil {
			t.Errorf("%q chose %v", who, m)
		}
	}
	if m, err := memberByNameOrID(members, "b"); err != nil || m != members[1] {
		t.Errorf("an ID chose %v: %v", m, err)
	}
}

func TestUpgradeStatusShowsNamesAsText(t *testing.T) {
	var out bytes.Buffer
	newUpgradeResult(&quoinpb.UpgradeStatus{Level: 1, HighestLevel: 2, ReadyLevel: 1, Members: []*quoinpb.UpgradeStatus_Member{
		{Id: 0xa, Name: "old\x1b[2J\n", Version: "\x1b", MinLevel: 1, MaxLevel: 1, HoldsBack: "runs levels up to 1"},
	}}).show(newApp(nil, &out, &out, nil), &out)
	if got := out.String(); strings.Contains(got, "\x1b") || !strings.Contains(got, `Level 2 is held back by old\x1b[2J\n (a), which runs levels up to 1.`) {
		t.Errorf("it printed %q", got)
	}
}
