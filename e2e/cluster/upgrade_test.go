package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/member/join"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/state/command"
)

const topLevel = int(command.MaxLevel)

// downgrade makes members run level 1 alone: by flag, or by the binary that QUOIN_E2E_LEVEL1 names.
func downgrade(members ...*harness.Member) {
	for _, m := range members {
		if m.RemoveFlags("encryption-key-file"); os.Getenv("QUOIN_E2E_LEVEL1") != "" {
			m.Binary = os.Getenv("QUOIN_E2E_LEVEL1")
		} else {
			m.SetFlag("max-level", "1")
		}
	}
}

func upgrade(t *testing.T, m *harness.Member) {
	m.Stop()
	m.Binary = harness.Quoin.Path(t)
	m.RemoveFlags("max-level")
	m.Start()
}

func startAtLevel1(t *testing.T, options harness.Options) *harness.Cluster {
	harness.SkipOnEtcd(t)
	c := harness.New(t, options)
	downgrade(c.Members...)
	c.Start()
	// A cluster that has yet to settle on its first level would take the first upgrade at once.
	awaitLevel(t, c, 1)
	return c
}

type standing struct {
	Level      int
	Founding   bool
	ReadyLevel int `json:"ready_level"`
	Members    []struct {
		Name      string
		HoldsBack string `json:"holds_back"`
	}
}

func awaitStanding(t *testing.T, c *harness.Cluster, through *harness.Member, what string, holds func(standing) bool) {
	t.Helper()
	harness.Eventually(t, what, func(context.Context) error {
		var s standing
		out := quoin(t, c, "upgrade status --json", through).OK(t)
		if harness.Check(t, json.Unmarshal([]byte(out), &s)); !holds(s) {
			return fmt.Errorf("upgrade status says %s", out)
		}
		return nil
	})
}

func awaitLevel(t *testing.T, c *harness.Cluster, level int) {
	t.Helper()
	for _, m := range c.Running() {
		awaitStanding(t, c, m, fmt.Sprint("level ", level), func(s standing) bool { return s.Level == level && !s.Founding })
	}
}

// heldBackBy is true at level 1, when m and no other holds the cluster there.
func heldBackBy(m *harness.Member, why string) func(standing) bool {
	return func(s standing) bool {
		for _, listed := range s.Members {
			if (listed.Name == m.Name) != (listed.HoldsBack != "") || listed.Name == m.Name && !strings.Contains(listed.HoldsBack, why) {
				return false
			}
		}
		return s.Level == 1
	}
}

func dataKeys(t *testing.T, c *harness.Cluster, through *harness.Member) int {
	t.Helper()
	var keyring struct{ Keys []json.RawMessage }
	harness.Check(t, json.Unmarshal([]byte(quoin(t, c, "keyring list --json", through).OK(t)), &keyring))
	return len(keyring.Keys)
}

func generateKey(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "key")
	harness.Quoin.Run(t, "keyring", "generate", path).OK(t)
	return path
}

// This is the upgrade in which a Nomad 1.4.0 leader wrote its first key, and a 1.3.5 server crashed on it for good.
func TestANewLeaderWritesNothingThatAnOldMemberCannotRead(t *testing.T) {
	t.Parallel()
	c := startAtLevel1(t, harness.Options{Size: 3})
	load, keyFile := startLoad(t, c), generateKey(t)
	upgradeWithKey := func(m *harness.Member) {
		m.SetFlag("encryption-key-file", keyFile)
		upgrade(t, m)
		load.progress()
	}
	first := c.Leader()
	upgradeWithKey(first)
	second := c.Leader()
	if second == first { // it won an election that a busy machine caused
		second = c.Except(first)[0]
	}
	upgradeWithKey(second)
	old := c.Except(first, second)[0]
	old.Stop()
	c.Leader()
	load.progress()
	awaitStanding(t, c, first, "the stopped member to hold the level", heldBackBy(old, "does not answer"))
	if result := quoin(t, c, "upgrade finalize", first); result.Code != 1 || !strings.Contains(result.Stderr, old.Name) {
		t.Errorf("finalize with a member down: %v", result)
	}

	old.Start()
	load.progress()
	old.Etcdctl("put", "through", "the old member").OK(t)
	awaitStanding(t, c, first, "the old member to hold the level", heldBackBy(old, "runs levels up to 1"))
	if out := quoin(t, c, "upgrade status", first).OK(t); !strings.Contains(out, fmt.Sprintf("Level %d is held back by %s", topLevel, old.Name)) {
		t.Errorf("upgrade status printed:\n%s", out)
	}
	if result := quoin(t, c, "upgrade finalize", second); result.Code != 1 || !strings.Contains(result.Stderr, old.Name) {
		t.Errorf("finalize with an old member: %v", result)
	}
	if n := dataKeys(t, c, first); n != 0 {
		t.Fatalf("the keyring has %d keys at level 1", n)
	}

	upgradeWithKey(old)
	awaitStanding(t, c, first, "all to run the top level", func(s standing) bool { return s.Level == 1 && s.ReadyLevel == topLevel })
	if out := quoin(t, c, "upgrade finalize", first).OK(t); !strings.Contains(out, fmt.Sprint("from level 1 to level ", topLevel)) {
		t.Errorf("finalize printed %q", out)
	}
	if out := quoin(t, c, "upgrade finalize", old).OK(t); !strings.Contains(out, "already") {
		t.Errorf("a second finalize printed %q", out)
	}
	harness.Eventually(t, "the keyring to appear", func(context.Context) error {
		if n := dataKeys(t, c, old); n != 1 {
			return fmt.Errorf("it has %d keys", n)
		}
		return nil
	})
	load.verify()
}

func TestAMemberRollsBackAndTheSoakRaisesTheLevel(t *testing.T) {
	t.Parallel()
	c := startAtLevel1(t, harness.Options{Size: 3})
	load := startLoad(t, c)
	for _, m := range c.Members {
		upgrade(t, m)
	}
	back := c.Leader()
	back.Stop()
	downgrade(back)
	back.Start()
	load.progress()
	for _, m := range c.Except(back) {
		m.SetFlag("upgrade-soak", "1s")
		upgrade(t, m)
	}
	awaitStanding(t, c, c.Except(back)[0], "the member to hold the level", heldBackBy(back, "runs levels up to 1"))
	back.SetFlag("upgrade-soak", "1s")
	upgrade(t, back)
	awaitLevel(t, c, topLevel)
	load.verify()
}

func filesOf(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	harness.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

func TestAnOldBinaryIsRefusedAtAHigherLevel(t *testing.T) {
	t.Parallel()
	c, flags := newJoining(t, harness.Options{Size: 3}, 3)
	c.Start()
	awaitLevel(t, c, topLevel)
	load, members := startLoad(t, c), slices.Clone(c.Members)

	for _, stop := range []func(*harness.Member){(*harness.Member).Kill, func(m *harness.Member) { m.Stop() }} {
		m := members[2]
		stop(m)
		before := filesOf(t, m.DataDir)
		downgrade(m)
		wantRefusedStart(t, m, fmt.Sprint("level ", topLevel))
		if !maps.Equal(before, filesOf(t, m.DataDir)) {
			t.Error("the refused start changed a file")
		}
		m.Binary = harness.Quoin.Path(t)
		m.RemoveFlags("max-level")
		m.Start()
	}

	joiner := c.NewMember()
	flags.set(joiner)
	downgrade(joiner)
	wantRefusedStart(t, joiner, fmt.Sprint("the cluster is at level ", topLevel))
	c.Members = members
	awaitVoters(t, members...)

	added := c.AddMember(true)
	downgrade(added)
	wantRefusedStart(t, added, fmt.Sprint("the cluster is at level ", topLevel))
	c.RemoveMember(added)
	load.verify()
}

func TestAJoinerWithoutTheKeyIsRefused(t *testing.T) {
	t.Parallel()
	c, flags := newJoining(t, harness.Options{}, 1)
	first, keyFile := c.Members[0], generateKey(t)
	first.SetFlag("encryption-key-file", keyFile)
	c.Start()
	first.Etcdctl("put", "encrypted", "value").OK(t)

	joiner := c.NewMember()
	flags.set(joiner)
	wantRefusedStart(t, joiner, "--encryption-key-file")
	joiner.SetFlag("encryption-key-file", generateKey(t))
	wantRefusedStart(t, joiner, "key")
	awaitVoters(t, first)
	joiner.SetFlag("encryption-key-file", keyFile)
	joiner.Start()
	if out := joiner.Etcdctl("get", "encrypted", "--consistency=s", "--print-value-only").OK(t); out != "value\n" {
		t.Errorf("the joiner reads %q", out)
	}
}

// newerPeer stands for a member of a later version that ignores the cluster's level. It only sends.
type newerPeer struct{}

func (newerPeer) Admit(admission.Hello) *admission.Refusal  { return nil }
func (newerPeer) Refused(*admission.Refusal)                {}
func (newerPeer) Misdirected(admission.Hello)               {}
func (newerPeer) Context(uint64) admission.Context          { return admission.Context{} }
func (newerPeer) Locate(context.Context, uint64) []string   { return nil }
func (newerPeer) AdmitsReleased() bool                      { return false }
func (newerPeer) Raft([]*raftpb.Message)                    {}
func (newerPeer) Control(uint64, []byte)                    {}
func (newerPeer) Link(uint64, roster.LinkState)             {}
func (newerPeer) Snapshot(*raftpb.Message, io.Reader) error { return nil }

const tokenFlag = "--join-token-file="

// handEntry has the leader put an entry in the log, past the gate that its own proposals go through.
func handEntry(t *testing.T, leader *harness.Member, level command.Level, encodedCommand []byte) {
	status := leader.Status()
	id, self := status.Header.MemberId, status.RaftTerm
	// It is on no list, so it proves itself by the join token.
	flag := leader.Args[slices.IndexFunc(leader.Args, func(arg string) bool { return strings.HasPrefix(arg, tokenFlag) })]
	joiner, err := join.New(join.Options{Config: config.Config{JoinTokenFile: strings.TrimPrefix(flag, tokenFlag)}})
	harness.Check(t, err)
	prover := peer.NewProver(peer.ProverOptions{Key: joiner.PeerKey()})
	server := httptest.NewServer(prover)
	t.Cleanup(server.Close)
	transport := peer.New(peer.Options{
		Self:    admission.Hello{ClusterID: status.Header.ClusterId, MemberID: self, Incarnation: 1, MinLevel: 1, MaxLevel: 99, PeerURLs: []string{server.URL}},
		Handler: newerPeer{}, Prover: prover, Timeout: harness.Patience,
	})
	t.Cleanup(transport.Close)
	transport.SetPeers(map[uint64][]string{id: {leader.PeerURL}})
	data := command.EncodeEntry(command.Header{Level: level, Term: status.RaftTerm, Member: self}, [][]byte{encodedCommand})
	transport.Send([]*raftpb.Message{{Type: raftpb.MsgProp.Enum(), From: &self, To: &id, Entries: []*raftpb.Entry{{Data: data}}}})
}

const haltedText = "apply has stopped"

func awaitHalted(t *testing.T, m *harness.Member) {
	t.Helper()
	m.WaitLog(haltedText)
	harness.Eventually(t, m.Name+" to say that it has stopped applying", func(ctx context.Context) error {
		code, body, err := m.Fetch(ctx, http.MethodGet, "/readyz", "")
		if err != nil || code != http.StatusServiceUnavailable || !strings.Contains(body, haltedText) {
			return fmt.Errorf("/readyz gives %d %q: %w", code, body, err)
		}
		return nil
	})
	if errs := m.Status().Errors; !strings.Contains(strings.Join(errs, "\n"), haltedText) {
		t.Errorf("its status has the errors %q", errs)
	}
}

func TestAnEntryOfAHigherLevelHaltsAMemberUntilItIsUpgraded(t *testing.T) {
	t.Parallel()
	c := startAtLevel1(t, harness.Options{Size: 3, Flags: []string{tokenFlag + tokenFile(t)}})
	old := c.Members[0]
	upgrade(t, c.Members[1])
	upgrade(t, c.Members[2])
	load := startLoad(t, c)
	put, err := command.Encode(&command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: []byte("handed")}}})
	harness.Check(t, err)
	var handedIn uint64
	harness.Eventually(t, "the entry to reach the old member", func(context.Context) error {
		if strings.Contains(old.Log(), haltedText) {
			return nil
		}
		if leader := c.Leader(); leader.Status().RaftTerm != handedIn { // an election voids what was on its way
			handedIn = leader.Status().RaftTerm
			handEntry(t, leader, 2, put)
		}
		return errors.New("it has not halted")
	})

	awaitHalted(t, old)
	applied := old.Status().RaftAppliedIndex
	load.progress()
	if now := old.Status(); now.RaftAppliedIndex != applied || now.Leader == now.Header.MemberId {
		t.Errorf("it halted at index %d, and now stands at %v", applied, now)
	}
	old.Kill()
	old.Launch()
	awaitHalted(t, old)
	upgrade(t, old)
	load.verify()
}

func TestAnEntryOfAnUnknownKindIsNeverSkipped(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	m := harness.Start(t, harness.Options{Flags: []string{tokenFlag + tokenFile(t)}}).Members[0]
	handEntry(t, m, 1, protowire.AppendBytes(protowire.AppendTag(nil, 999, protowire.BytesType), nil))
	awaitHalted(t, m)
	m.Kill()
	m.Launch()
	awaitHalted(t, m)
}
