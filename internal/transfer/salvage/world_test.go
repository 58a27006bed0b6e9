package salvage

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

const (
	term     = 2
	stateDir = "/data/quoin/state-1"
)

var (
	identity = datadir.Identity{ClusterID: 0xc1, MemberID: 1, Incarnation: 0x1ca}
	founder  = cluster.Member{ID: 1, Name: "a", PeerURLs: []string{"http://a.test:2380"}}
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shape is what kind of member a world has.
type shape struct {
	level           command.Level
	encrypted, auth bool
	// founded keeps the whole log of a cluster that began empty. Otherwise the log keeps about catchup entries.
	founded bool
	catchup uint64
	// killed leaves the last entries in the log alone.
	killed bool
	logDir string
	peer   bool
}

// world is a lone member, and what it held when it stopped.
type world struct {
	shape
	t       *testing.T
	rng     *rand.Rand
	disk    *simdisk.Disk
	keyFile *keyring.KeyFile
	dir     *datadir.Dir
	leases  int64
	truth   content
	// saved has a backup from each stop, and one from the end.
	saved [][]byte
}

type content struct {
	image.Summary
	keys                map[string]*mvccpb.KeyValue
	index, digest, hash uint64
	members             int
	encrypted           bool
	history             *command.History
}

func (w *world) storage(disk vfs.FS) datadir.Options {
	return datadir.Options{
		FS: disk, Dir: "/data", LogDir: w.logDir, SegmentBytes: 8 << 10, CatchupEntries: max(w.catchup, 1), SnapshotCount: 1 << 30,
		Store: pebblestore.Options{Deterministic: true}, State: state.Options{KeyFile: w.keyFile, MaxLevel: w.level},
	}
}

func (w *world) options(disk vfs.FS) Options {
	return Options{Storage: w.storage(disk), Name: founder.Name, PeerURLs: founder.PeerURLs, AcceptLoss: true}
}

// newWorld runs a member through some restarts, each of which leaves files of its own.
func newWorld(t *testing.T, seed uint64, s shape, step func(*world)) *world {
	w := &world{shape: s, t: t, rng: rand.New(rand.NewPCG(seed, 0)), disk: simdisk.New()}
	w.create()
	const lives, steps = 4, 70
	for life := range lives {
		var err error
		w.dir, err = datadir.Open(w.storage(w.disk))
		check(t, err)
		if life == 0 {
			w.begin()
		}
		for range steps {
			step(w)
			if !w.founded {
				_, err := w.dir.Maintain(0)
				check(t, err)
			}
		}
		if life == 1 && !w.founded && seed%2 == 0 { // which takes the rows to Pebble's last level
			check(t, w.dir.FinishPurge(t.Context(), 1))
		}
		check(t, w.dir.Prune())
		w.save()
		if w.truth = contentOf(t, w.dir); life == lives-1 && w.killed {
			check(t, w.dir.Abandon())
		} else {
			check(t, w.dir.Close())
		}
	}
	return w
}

func (w *world) create() {
	if w.encrypted {
		var err error
		w.keyFile, err = keyring.ParseKeyFile(keyring.FormatKey([keyring.KeyBytes]byte{1, 2, 3}))
		check(w.t, err)
	}
	opts := w.storage(w.disk)
	if opts.History = (&command.History{Cause: command.History_RESTORED}); w.founded {
		opts.History.Cause = command.History_FOUNDED
	}
	check(w.t, datadir.Create(opts, identity, func(b *state.Builder) error {
		if b.Members = []cluster.Member{founder}; w.peer {
			b.Members = append(b.Members, cluster.Member{ID: 2, Name: "b", PeerURLs: []string{"http://b.test:2380"}})
		}
		if w.encrypted {
			return b.Encrypt([]byte("seed"))
		}
		return nil
	}))
}

func (w *world) begin() {
	internal := command.Internal()
	w.apply(&command.Command{Caller: internal, Op: &command.Command_SetLevel{SetLevel: &command.SetLevel{Level: uint32(w.level), ConfirmedBy: []uint64{1, 2}}}})
	self := &command.MemberPublish{Id: 1, Name: founder.Name, Incarnation: identity.Incarnation}
	w.apply(&command.Command{Caller: internal, Op: &command.Command_MemberPublish{MemberPublish: self}})
	if w.level >= command.HistoryLevel {
		h := w.dir.History()
		w.apply(&command.Command{Caller: internal, Op: &command.Command_BeginHistory{BeginHistory: &command.History{Id: 77, Root: 77, Cause: h.Cause, Start: h.Start}}})
	}
	if w.auth {
		w.enableAuth()
	}
}

func (w *world) enableAuth() {
	for _, name := range []string{"root", "app"} {
		w.changeAuth(&command.AuthChange{Change: &command.AuthChange_UserAdd{UserAdd: &command.AuthChange_Credential{User: name, PasswordHash: []byte(name), Id: 9}}})
		w.changeAuth(&command.AuthChange{Change: &command.AuthChange_RoleAdd{RoleAdd: &pb.AuthRoleAddRequest{Name: name}}})
		w.changeAuth(&command.AuthChange{Change: &command.AuthChange_UserGrantRole{UserGrantRole: &pb.AuthUserGrantRoleRequest{User: name, Role: name}}})
	}
	for digit := range 10 {
		w.permit(digit, true)
	}
	w.changeAuth(&command.AuthChange{Change: &command.AuthChange_Enable_{Enable: &command.AuthChange_Enable{SigningKey: bytes.Repeat([]byte{1}, 32)}}})
}

func (w *world) changeAuth(change *command.AuthChange) {
	w.apply(&command.Command{Caller: w.caller("root"), Op: &command.Command_Auth{Auth: change}})
}

// permit gives app the keys that start with a digit, or takes them away.
func (w *world) permit(digit int, granted bool) {
	key, end := []byte{'k', byte('0' + digit)}, []byte{'k', byte('1' + digit)}
	if granted {
		grant := &pb.AuthRoleGrantPermissionRequest{Name: "app", Perm: &authpb.Permission{PermType: authpb.READWRITE, Key: key, RangeEnd: end}}
		w.changeAuth(&command.AuthChange{Change: &command.AuthChange_RoleGrantPermission{RoleGrantPermission: grant}})
	} else {
		revoke := &pb.AuthRoleRevokePermissionRequest{Role: "app", Key: key, RangeEnd: end}
		w.changeAuth(&command.AuthChange{Change: &command.AuthChange_RoleRevokePermission{RoleRevokePermission: revoke}})
	}
}

func (w *world) caller(user string) *command.Caller {
	if !w.auth {
		return &command.Caller{}
	}
	return &command.Caller{Proof: command.Caller_CREDENTIAL, User: user, CredentialId: 9}
}

func (w *world) apply(c *command.Command) {
	view := w.dir.View()
	defer view.Release()
	c, err := view.Encrypt(c, w.rng.Uint64())
	check(w.t, err)
	encoded, err := command.Encode(c)
	check(w.t, err)
	index, header := view.Index()+1, command.Header{Level: view.Cluster().Level(), Term: term, Member: 1}
	entries := []*raftpb.Entry{{Index: &index, Term: new(uint64(term)), Type: raftpb.EntryNormal.Enum(), Data: command.EncodeEntry(header, [][]byte{encoded})}}
	_, err = w.dir.Append([]*raftpb.Message{{Term: new(uint64(term)), Vote: new(uint64(1)), Commit: new(index - 1), Entries: entries}})
	check(w.t, err)
	_, err = w.dir.Apply(entries)
	check(w.t, err)
}

// key is long, so that the records take several blocks.
func (w *world) key() []byte {
	n := w.rng.IntN(80)
	return fmt.Appendf(nil, "k%02d/\xff\n%s", n, strings.Repeat(fmt.Sprintf("%x", uint64(n+1)*0x9e3779b97f4a7c15), 8))
}

func (w *world) put() *pb.PutRequest {
	value := make([]byte, []int{0, 1, 300, 300, 300, 900}[w.rng.IntN(6)])
	for i := range value {
		value[i] = byte(w.rng.IntN(1 << (len(value) % 7))) // some sizes compress, and some repeat
	}
	if len(value) == 300 {
		_, _ = rand.NewChaCha8([32]byte{byte(w.rng.Uint32()), byte(w.rng.Uint32()), byte(w.rng.Uint32())}).Read(value)
	}
	return &pb.PutRequest{Key: w.key(), Value: value}
}

func onlyPuts(w *world) {
	w.apply(&command.Command{Caller: w.caller("app"), Op: &command.Command_Put{Put: w.put()}})
}

func (w *world) putAsRoot(put *pb.PutRequest) {
	w.apply(&command.Command{Caller: w.caller("root"), Op: &command.Command_Put{Put: put}})
}

func anything(w *world) {
	view := w.dir.View()
	defer view.Release()
	c, lease := &command.Command{Caller: w.caller("app")}, w.leases-int64(w.rng.IntN(3))
	switch n := w.rng.IntN(100); {
	case n >= 51 && n < 55 && w.level >= command.QuotaLevel:
		change := &command.QuotaChange{Prefix: w.key()[:2], Bytes: new(2000 * w.rng.Int64N(3))}
		change.Count = view.Count(change.Prefix)
		c.Caller, c.Op = w.caller("root"), &command.Command_Quota{Quota: change}
	case n < 55:
		put := w.put()
		if n < 10 {
			put.Lease = lease
		} else if n < 13 {
			put.Value, put.IgnoreValue = nil, true
		}
		c.Op = &command.Command_Put{Put: put}
	case n < 68:
		c.Op = &command.Command_DeleteRange{DeleteRange: w.deletion()}
	case n < 86:
		put := w.put()
		compare := &pb.Compare{Key: put.Key, Target: pb.Compare_VERSION, Result: pb.Compare_GREATER, TargetUnion: &pb.Compare_Version{Version: 1}}
		if n < 71 {
			compare.Target, compare.TargetUnion = pb.Compare_VALUE, &pb.Compare_Value{Value: []byte{1}}
		}
		c.Op = &command.Command_Txn{Txn: &pb.TxnRequest{
			Compare: []*pb.Compare{compare},
			Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: put}}, {Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: w.deletion()}}},
			Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: w.put()}}}[:n%2],
		}}
	case n < 92:
		w.leases++
		c.Op = &command.Command_LeaseGrant{LeaseGrant: &pb.LeaseGrantRequest{ID: w.leases, TTL: 60}}
	case n < 94:
		c.Op = &command.Command_LeaseRevoke{LeaseRevoke: &pb.LeaseRevokeRequest{ID: lease}}
	case n < 96:
		l, _ := view.Lease(lease)
		c.Caller, c.Op = command.Internal(), &command.Command_LeaseExpire{LeaseExpire: &command.LeaseExpire{Leases: []*command.LeaseRef{{Id: lease, GrantIndex: l.GrantIndex}}}}
	case n < 99 || !w.auth:
		c.Caller, c.Op = w.caller("root"), &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: max(view.Revision()-int64(w.rng.IntN(60)), 1)}}
	default:
		w.permit(w.rng.IntN(8), false)
		return
	}
	w.apply(c)
}

func (w *world) deletion() *pb.DeleteRangeRequest {
	deletion := &pb.DeleteRangeRequest{Key: w.key()}
	if w.rng.IntN(4) == 0 {
		deletion.RangeEnd = []byte{'k', deletion.Key[1], deletion.Key[2] + 3}
	}
	return deletion
}

func (w *world) save() {
	view := w.dir.View()
	defer view.Release()
	var file bytes.Buffer
	writer := backup.Writer{ClusterID: identity.ClusterID, MemberID: identity.MemberID, History: w.dir.History()}
	check(w.t, backup.Save(w.t.Context(), &file, writer, view, backup.KeyOf(w.keyFile), true))
	w.saved = append(w.saved, file.Bytes())
}

func (w *world) backups(file []byte) FindBackups {
	return func(_ context.Context, member backup.Writer, _ uint64) (*Backups, error) {
		r, err := format.NewReader(bytes.NewReader(file))
		if err != nil || !member.Wrote(r.Header) {
			return nil, ErrOtherHistory
		}
		return &Backups{First: r.Header, Last: r.Header, Source: image.SourceFunc(func(ctx context.Context, fn func(image.Record) error) (image.Summary, error) {
			r, _ := format.NewReader(bytes.NewReader(file))
			tables, err := r.Read(ctx, backup.KeyOf(w.keyFile), fn)
			return tables.Apply(image.Summary{}), err
		})}, nil
	}
}

func contentOf(t *testing.T, dir *datadir.Dir) content {
	view := dir.View()
	defer view.Release()
	all, err := view.Range(command.Internal(), &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	check(t, err)
	c := content{
		Summary: image.Summarize(view), keys: map[string]*mvccpb.KeyValue{}, index: view.Index(), digest: view.Digest(),
		members: len(view.Cluster().Members()), encrypted: view.Keyring().Active(), history: dir.History(),
	}
	for _, record := range all.Kvs {
		c.keys[string(record.Key)] = record
	}
	c.hash, err = view.Hash(t.Context())
	check(t, err)
	return c
}

// start returns what the member serves, or nil if it does not start or is fenced.
func (w *world) start(t *testing.T, disk vfs.FS) *content {
	dir, err := datadir.Open(w.storage(disk))
	if err != nil {
		t.Log(err)
		return nil
	}
	defer dir.Close()
	if _, fenced := dir.Fenced(); fenced || dir.Verify(t.Context()) != nil {
		return nil
	}
	check(t, dir.ApplyWholeLog(t.Context()))
	return new(contentOf(t, dir))
}

func (w *world) copyDisk() *simdisk.Disk { return w.disk.After(simdisk.Stop{}) }

func filesIn(t *testing.T, disk vfs.FS, dir string) map[string][]byte {
	names, err := disk.List(dir)
	check(t, err)
	files := map[string][]byte{}
	for _, name := range names {
		f, err := disk.Open(dir + "/" + name)
		check(t, err)
		files[name], err = io.ReadAll(f)
		check(t, err)
		f.Close()
	}
	return files
}

// filesOf returns the paths of the sstables that hold a table's rows, oldest first.
func filesOf(t *testing.T, disk *simdisk.Disk, table pebblestore.Table) (paths []string) {
	for name, data := range filesIn(t, disk, stateDir) {
		alone := vfs.NewMem()
		check(t, durable.WriteFile(alone, "/"+name, data))
		remains, err := pebblestore.Examine(alone, "/", 1)
		check(t, err)
		for range remains.Rows(table) {
			paths = append(paths, stateDir+"/"+name)
			break
		}
	}
	slices.Sort(paths)
	return paths
}

func edit(t *testing.T, disk vfs.FS, path string, change func([]byte) []byte) {
	data, err := durable.ReadFile(disk, path, 1<<30)
	check(t, err)
	check(t, durable.WriteFile(disk, path, change(data)))
}

func flipAt(at int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[at] ^= 4
		return data
	}
}
