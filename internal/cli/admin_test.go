package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/quointest"
)

// An adminShell is for what a script cannot do: take an ID from one command to the next, or stop a member.
type adminShell struct {
	t        *testing.T
	endpoint string
}

func (s adminShell) args(line string) []string {
	return append(strings.Fields(line), "--endpoints="+s.endpoint, "--dial-timeout=1m", "--command-timeout=1m")
}

// run returns the last group of the pattern, which the output must match.
func (s adminShell) run(code int, line, pattern string) string {
	s.t.Helper()
	var out strings.Builder
	got := newApp(strings.NewReader(""), &out, &out, nil).run(s.t.Context(), s.args(line))
	match := regexp.MustCompile(pattern).FindStringSubmatch(out.String())
	if got != code || match == nil {
		s.t.Fatalf("%s exited with %d and printed %q, want %d and %q", line, got, &out, code, pattern)
	}
	return match[len(match)-1]
}

func TestLeaseCommands(t *testing.T) {
	t.Parallel()
	s := adminShell{t, quointest.New(t).Endpoints()[0]}
	for _, ttl := range []string{"0", "0s", "soon", "9000000001"} {
		s.run(exitUsage, "lease grant "+ttl, "is not a TTL")
	}
	s.run(exitOK, "lease grant 1h --dry-run", "Would grant a lease for 3600s")
	s.run(exitOK, "lease list", `^$`)
	id := s.run(exitOK, "lease grant 3600", `^Lease (\w+) granted for 3600s`)
	s.run(exitOK, "lease list --json", `^\{"id":"`+id+`"\}\n$`)
	s.run(exitOK, "lease get --keys --json "+id, `"granted_seconds":3600,"keys":\[\]`)
	for i := range 12 {
		s.run(exitOK, fmt.Sprintf("put \x1b%x v --lease %s", i, id), "OK")
	}
	s.run(exitOK, "lease timetolive --keys 0"+strings.ToUpper(id), `left of 3600s\.\n\\x1b0\n\\x1b1\n`)
	s.run(exitOK, "lease keep-alive --once "+id, "renewed for 3600s")
	s.run(exitUsage, "lease revoke "+id, `deletes 12 keys: \\x1b0, .* and 2 more\. Revoke lease \w+\? .*--yes`)
	s.run(exitOK, "lease revoke --dry-run "+id, "Would revoke")
	s.run(exitOK, "get \x1b --prefix --count-only", "^12\n")

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	renewals, stdout := io.Pipe()
	exited := make(chan int)
	go func() {
		code := newApp(nil, stdout, t.Output(), nil).run(ctx, s.args("lease keep-alive "+id))
		stdout.Close()
		exited <- code
	}()
	line, _ := bufio.NewReader(renewals).ReadString('\n')
	interrupt()
	if code := <-exited; code != exitOK || !strings.Contains(line, "renewed for 3600s") {
		t.Errorf("keep-alive printed %q, and exited with %d", line, code)
	}

	s.run(exitOK, "lease revoke --yes --json "+id, `"deleted":12,"changed":true`)
	s.run(exitOK, "get \x1b --prefix --count-only", "^0\n")
	for _, command := range []string{"get", "revoke --yes", "keep-alive", "keep-alive --once"} {
		s.run(exitNotFound, "lease "+command+" "+id, "there is no lease "+id)
	}
	s.run(exitUsage, "lease get xyz", "not a lease's ID")
}

func TestAlarmCommands(t *testing.T) {
	t.Parallel()
	m := quointest.NewCluster(t, 1).Members()[0]
	s := adminShell{t, m.Endpoint()}
	s.run(exitOK, "alarm list --json", `^$`)
	s.run(exitOK, "alarm disarm --json", `"alarms":\[\],"changed":false`)
	raise := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: m.ID(), Alarm: pb.AlarmType_CORRUPT}
	if _, err := pb.NewMaintenanceClient(m.Client().ActiveConnection()).Alarm(t.Context(), raise); err != nil {
		t.Fatal(err)
	}
	s.run(exitUsage, "alarm disarm", "wrong data.*--yes")
	s.run(exitOK, "alarm disarm --dry-run", "Would clear CORRUPT")
	s.run(exitOK, "alarm list", fmt.Sprintf(`^CORRUPT of member .*%x`, m.ID()))
	s.run(exitFailure, "put a 1", "corrupt")
	s.run(exitOK, "alarm disarm --yes", "Cleared CORRUPT")
	s.run(exitOK, "put a 1", "OK")
}

func TestMemberCommands(t *testing.T) {
	t.Parallel()
	c := quointest.NewCluster(t, 3, func(cfg *quoin.Config) { cfg.StrictReconfigCheck = false })
	leader := c.Leader()
	var followers []*quointest.Member
	for _, m := range c.Members() {
		if m != leader {
			followers = append(followers, m)
		}
	}
	stays, stops := followers[0], followers[1]
	s := adminShell{t, stays.Endpoint()}
	s.run(exitOK, "member move-leader --json "+stays.Name(), `"name":"`+stays.Name())
	if now := c.Leader(); now != stays {
		t.Errorf("%s leads", now.Name())
	}

	c.Stop(stops)
	s.run(exitUsage, "member remove "+leader.Name(), `2 voters, and needs 2 for a quorum\. Not answering: `+stops.Name()+`.* serves nothing.*--yes`)
	moved := "unix://" + t.TempDir() + "/moved"
	s.run(exitOK, "member update --dry-run --peer-urls="+moved+" "+stops.Name(), "Would move")
	s.run(exitOK, "member update --peer-urls="+moved+", "+stops.Name(), "Moved member")
	s.run(exitOK, fmt.Sprintf("member update --peer-urls=%s %X", moved, stops.ID()), "already")
	s.run(exitOK, "member remove --yes "+stops.Name(), `Removed member .* needs 2 for a quorum\.`)
	s.run(exitOK, "member list --json", `^(.*\n){2}$`)

	id := s.run(exitOK, "member add new --learner --peer-urls="+moved, `Its ID is (\w+)`)
	s.run(exitOK, "member add new --learner --peer-urls="+moved, "^Member "+id+" was added at these URLs before")
	s.run(exitFailure, "member promote --dry-run "+id, "has never started")
	s.run(exitFailure, "member move-leader --dry-run "+id, "cannot lead")
	s.run(exitOK, "member remove --yes "+id, "Removed member "+id)
}

func TestAPasswordReadsTheSameHoweverItWasSaved(t *testing.T) {
	for _, saved := range []string{
		"pä ss", "pä ss\n", "pä ss\r\n", "pä ss\r", "\ufeffpä ss\r\n\r\n", "\n pä ss \t\n",
		"\xff\xfep\x00\xe4\x00 \x00s\x00s\x00\r\x00\n\x00", "\xfe\xff\x00p\x00\xe4\x00 \x00s\x00s",
	} {
		source := passwordSource{admin: &admin{connection: &connection{app: newApp(strings.NewReader(saved), nil, nil, nil)}}}
		if got, err := source.read("alice"); got != "pä ss" || err != nil {
			t.Errorf("%q gave %q: %v", saved, got, err)
		}
	}
	for saved, want := range map[string]string{
		"\ufeff\r\n": "empty", "a\rb": "one line", "p\xe4ss": "not in UTF-8", "p\x00w\x00": "control",
		strings.Repeat("a", 73): "72 at most", strings.Repeat("a", 1<<20): "password alone",
	} {
		source := passwordSource{admin: &admin{connection: &connection{app: newApp(strings.NewReader(saved), nil, nil, nil)}}}
		if _, err := source.read("alice"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q gave %v, want %q", saved, err, want)
		}
	}
}
