package salvage

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

var worlds = flag.Uint64("worlds", 12, "how many members TestAnyDamage makes")

func has(keys [][]byte, key string) bool {
	return slices.ContainsFunc(keys, func(k []byte) bool { return string(k) == key })
}

// verify requires that the member serves what it had, but for what the result lists.
func (w *world) verify(t *testing.T, disk *simdisk.Disk, r Result) content {
	t.Helper()
	got, want := w.start(t, disk), w.truth
	if got == nil {
		t.Fatalf("the member does not serve after %+v", r)
	}
	if r.Outcome != Lossy {
		if got.index != want.index || got.digest != want.digest || got.hash != want.hash {
			t.Fatalf("the outcome is %q, and the state is another", r.Outcome)
		}
		return *got
	}
	if got.Revision < want.Revision+1e9 || got.Compacted != got.Revision || got.history.Cause != command.History_FORCED || got.history.Start == want.history.Start {
		t.Errorf("revision %d, compacted at %d, in history %v", got.Revision, got.Compacted, got.history)
	}
	if got.encrypted != want.encrypted || got.members != 1 {
		t.Errorf("encrypted: %v, members: %d", got.encrypted, got.members)
	}
	for key, record := range want.keys {
		found := got.keys[key]
		unknown := slices.ContainsFunc(r.Unknown, func(s Span) bool { return record.ModRevision >= s.From && (s.To == 0 || record.ModRevision <= s.To) })
		switch {
		case has(r.Lost, key) || has(r.Stale, key) || found == nil && unknown:
		case found == nil || !bytes.Equal(found.Value, record.Value) || found.Lease != record.Lease:
			t.Errorf("key %.3s of revision %d is in no list, and is now of revision %d; unknown: %v", key, record.ModRevision, found.GetModRevision(), r.Unknown)
		case len(r.Stale)+len(r.Unknown)+len(r.Notes) == 0 && !proto.Equal(found, record):
			t.Errorf("key %.3s has other revisions", key)
		}
	}
	for key, record := range got.keys {
		if has(r.Lost, key) || want.keys[key] == nil && !has(r.Stale, key) {
			t.Errorf("key %.3s of revision %d is back; unknown: %v", key, record.ModRevision, r.Unknown)
		}
		if record.Lease != 0 && !slices.ContainsFunc(got.Leases, func(l image.Lease) bool { return l.ID == record.Lease }) {
			t.Errorf("key %.3s has no lease", key)
		}
	}
	verifyAuth(t, got.Auth, want.Auth)
	doubted := func(note string) bool {
		return strings.HasPrefix(note, "Quotas") || strings.HasPrefix(note, "The Raft log is damaged")
	}
	if !slices.Equal(got.Quotas, want.Quotas) && !slices.ContainsFunc(r.Notes, doubted) {
		t.Errorf("the quotas are %v, and were %v; the notes are %q", got.Quotas, want.Quotas, r.Notes)
	}
	return *got
}

func verifyAuth(t *testing.T, got, want image.Auth) {
	t.Helper()
	if want.Enabled && !got.Enabled {
		t.Error("auth is off")
	}
	for _, role := range got.Roles {
		had := want.Roles[slices.IndexFunc(want.Roles, func(r *authpb.Role) bool { return bytes.Equal(r.Name, role.Name) })]
		for _, p := range role.KeyPermission {
			if !slices.ContainsFunc(had.KeyPermission, func(q *authpb.Permission) bool { return proto.Equal(p, q) }) {
				t.Errorf("role %s has %v again", role.Name, p)
			}
		}
	}
}

// damage flips, zeroes, cuts or deletes something in one of the state's files.
func damage(t *testing.T, disk *simdisk.Disk, rng *rand.Rand) string {
	files := filesIn(t, disk, stateDir)
	maps.DeleteFunc(files, func(name string, _ []byte) bool { return name == "LOCK" })
	names := slices.Sorted(maps.Keys(files))
	name := names[rng.IntN(len(names))]
	data, path := files[name], stateDir+"/"+name
	at := rng.IntN(max(len(data), 1))
	kind := rng.IntN(10)
	switch {
	case kind == 0 || len(data) == 0:
		check(t, durable.Remove(disk, path))
		return "delete " + name
	case kind == 1:
		data = data[:at]
	case kind < 5:
		clear(data[at:min(at+1+rng.IntN(6000), len(data))])
	default:
		data[at] ^= 1 << rng.IntN(8)
	}
	check(t, durable.WriteFile(disk, path, data))
	return fmt.Sprintf("damage %d at %d of %s", kind, at, name)
}

func TestAnyDamage(t *testing.T) {
	t.Parallel()
	outcomes := map[string]int{}
	for seed := range *worlds {
		rng := rand.New(rand.NewPCG(seed, 1))
		s := shape{
			level: command.Level(1 + seed%3), auth: seed%4 >= 2, killed: rng.IntN(2) == 0, founded: seed%12 == 5,
			catchup: []uint64{1, 100, 1000}[rng.IntN(3)], logDir: []string{"", "/wal"}[rng.IntN(2)],
		}
		s.encrypted = s.level >= command.KeyringLevel && !s.founded && rng.IntN(2) == 0
		w := newWorld(t, seed, s, anything)
		for trial := range uint64(20) {
			t.Run(fmt.Sprint(seed, "-", trial), func(t *testing.T) {
				disk, rng := w.copyDisk(), rand.New(rand.NewPCG(seed, 2+trial))
				for range 1 + trial%4/3 {
					t.Log(damage(t, disk, rng))
				}
				opts, saved := w.options(disk), rng.IntN(2*len(w.saved))
				if saved < len(w.saved) {
					opts.Backups = w.backups(w.saved[saved])
				}
				t.Logf("%+v, backup %d", s, saved)
				r, err := Run(t.Context(), opts)
				check(t, err)
				w.verify(t, disk, r)
				if lost := len(r.Lost) + len(r.Stale) + len(r.Unknown); lost > 0 && (w.founded || saved == len(w.saved)-1 && !w.killed) {
					t.Errorf("all was in the log or the backup, and the result is %+v", r)
				}
				for what, happened := range map[string]bool{
					string(r.Outcome): true, "lost": len(r.Lost) > 0, "stale": len(r.Stale) > 0, "past": len(r.LostPast) > 0,
					"log": r.FromLog > 0 && !w.founded, "backups": r.FromBackups > 0,
				} {
					if happened {
						outcomes[what]++
					}
				}
			})
		}
	}
	if t.Log(outcomes); len(outcomes) < 8 && !strings.Contains(flag.Lookup("test.run").Value.String(), "/") {
		t.Error("some outcome never came about")
	}
}

// lossy returns a world, and its disk with one bad block of values that the log no longer has.
func lossy(t *testing.T, s shape) (*world, *simdisk.Disk) {
	w := newWorld(t, 1, s, onlyPuts)
	disk := w.copyDisk()
	edit(t, disk, filesOf(t, disk, pebblestore.Values)[2], flipAt(9000))
	return w, disk
}

func TestOneBadBlockCostsOnlyItsKeys(t *testing.T) {
	w, disk := lossy(t, shape{level: 3, auth: true, encrypted: true})
	damaged, opts := filesIn(t, disk, stateDir), w.options(disk)

	opts.AcceptLoss = false
	refused, err := Run(t.Context(), opts)
	if !errors.Is(err, ErrNotAccepted) {
		t.Fatal(err)
	}
	opts.DryRun = true
	preview, err := Run(t.Context(), opts)
	check(t, err)
	if names, _ := disk.List("/data/quoin"); slices.Contains(names, "state-2") || !reflect.DeepEqual(filesIn(t, disk, stateDir), damaged) {
		t.Fatalf("something was changed: %v", names)
	}

	r, err := Run(t.Context(), w.options(disk))
	check(t, err)
	if !reflect.DeepEqual(r.Lost, preview.Lost) || !reflect.DeepEqual(r.Lost, refused.Lost) {
		t.Errorf("lost %q, after a preview of %q", r.Lost, preview.Lost)
	}
	const mostInBlock = 4096 / 300 * 2
	if len(r.Lost) == 0 || len(r.LostPast) == 0 || len(r.Lost)+len(r.LostPast) > mostInBlock || len(r.Stale)+len(r.Unknown)+len(r.Notes) > 0 {
		t.Errorf("got %+v", r)
	}
	if got := w.verify(t, disk, r); len(got.keys) != len(w.truth.keys)-len(r.Lost) || len(got.Auth.Users) != 2 {
		t.Errorf("%d keys and %d users are left", len(got.keys), len(got.Auth.Users))
	}
	report, err := durable.ReadFile(disk, r.Report, 1<<20)
	check(t, err)
	if !bytes.Contains(report, []byte(string(r.Lost[0][:4])+`\xff\n`)) {
		t.Errorf("the report is %s", report)
	}
	kept := filesIn(t, disk, r.KeptAt)
	if delete(kept, "KEEP"); !reflect.DeepEqual(kept, damaged) {
		t.Error("the old state was not kept as it was")
	}
	if again, err := Run(t.Context(), w.options(disk)); err != nil || again.Outcome != Sound || again.Report != r.Report {
		t.Errorf("a second run: %+v, %v", again, err)
	}
}

func TestWhatIsRepairedExactly(t *testing.T) {
	inBlock := func(table pebblestore.Table, file, at int) func(*testing.T, *simdisk.Disk) {
		return func(t *testing.T, disk *simdisk.Disk) { edit(t, disk, filesOf(t, disk, table)[file], flipAt(at)) }
	}
	for name, c := range map[string]struct {
		shape
		backup bool
		damage func(*testing.T, *simdisk.Disk)
	}{
		"a value, from the log":          {shape{catchup: 200}, true, inBlock(pebblestore.Values, 3, 9000)},
		"records, from the log":          {shape{catchup: 200}, true, inBlock(pebblestore.Records, 3, 100)},
		"a value, from an older backup":  {shape{killed: true}, true, inBlock(pebblestore.Values, 0, 9000)},
		"records, from an older backup":  {shape{killed: true}, true, inBlock(pebblestore.Records, 0, 100)},
		"no state, from the founding on": {shape{founded: true}, false, func(t *testing.T, disk *simdisk.Disk) { check(t, disk.RemoveAll(stateDir)) }},
		"every footer and index": {shape{}, false, func(t *testing.T, disk *simdisk.Disk) {
			for _, table := range []pebblestore.Table{pebblestore.Revisions, pebblestore.Records, pebblestore.Values} {
				for _, path := range filesOf(t, disk, table) {
					edit(t, disk, path, func(data []byte) []byte { return data[:len(data)-450] })
				}
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c.level, c.auth, c.encrypted = 3, true, !c.founded
			w := newWorld(t, 1, c.shape, onlyPuts)
			disk := w.copyDisk()
			c.damage(t, disk)
			opts := w.options(disk)
			if opts.AcceptLoss = false; c.backup {
				opts.Backups = w.backups(w.saved[1])
			}
			r, err := Run(t.Context(), opts)
			if err != nil || r.Outcome != Exact {
				t.Fatalf("%+v: %v", r, err)
			}
			w.verify(t, disk, r)
		})
	}
}

func TestLostUsersAndRoles(t *testing.T) {
	for _, c := range []struct{ auth, backup bool }{{true, false}, {true, true}, {false, false}} {
		w := newWorld(t, 1, shape{level: 3, auth: c.auth, catchup: 150, killed: true}, onlyPuts)
		disk := w.copyDisk()
		for _, path := range filesOf(t, disk, pebblestore.Revisions) {
			edit(t, disk, path, flipAt(30))
		}
		opts := w.options(disk)
		if c.backup {
			opts.Backups = w.backups(w.saved[1])
		}
		r, err := Run(t.Context(), opts)
		check(t, err)
		got := w.verify(t, disk, r)
		if got.Auth.Enabled != c.auth || len(r.Lost)+len(r.Unknown) > 0 {
			t.Fatalf("%+v: auth is %v, after %+v", c, got.Auth.Enabled, r)
		}
		if c.backup || !c.auth {
			if len(got.Auth.Users) != len(w.truth.Auth.Users) || len(r.Stale) > 0 || r.RootPassword != "" {
				t.Errorf("%+v: %d users, after %+v", c, len(got.Auth.Users), r)
			}
			continue
		}
		password, err := durable.ReadFile(disk, r.RootPassword, 100)
		check(t, err)
		check(t, bcrypt.CompareHashAndPassword(got.Auth.Users[0].Password, bytes.TrimSpace(password)))
	}
}

func TestRefusals(t *testing.T) {
	s := shape{level: 3, encrypted: true}
	w, disk := lossy(t, s)
	twin := newWorld(t, 3, s, onlyPuts) // with the same IDs, as after a rollback
	for want, change := range map[string]func(*Options){
		ErrOtherHistory.Error():     func(o *Options) { o.Backups = twin.backups(twin.saved[1]) },
		keyring.ErrWrongKey.Error(): func(o *Options) { o.Storage.State.KeyFile = nil },
		"MiB free":                  func(o *Options) { o.Storage.FS.(*simdisk.Disk).SetRoom(simdisk.Low) },
	} {
		opts := w.options(disk.After(simdisk.Stop{}))
		change(&opts)
		if _, err := Run(t.Context(), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		if !reflect.DeepEqual(filesIn(t, opts.Storage.FS, stateDir), filesIn(t, disk, stateDir)) {
			t.Errorf("%s: the state was changed", want)
		}
	}
}

func TestAMemberWithPeersIsSalvagedOnlyOnRequest(t *testing.T) {
	w, disk := lossy(t, shape{level: 2, peer: true})
	opts := w.options(disk)
	if urls, all := Peers(opts.Storage); len(urls) != 1 || !all {
		t.Errorf("its peers are %v, %v", urls, all)
	}
	if _, err := Run(t.Context(), opts); !errors.Is(err, ErrNotAlone) {
		t.Fatal(err)
	}
	opts.EvenWithPeers = true
	r, err := Run(t.Context(), opts)
	check(t, err)
	w.verify(t, disk, r)
}

func TestCrashAtEverySync(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		shape
		backup bool
	}{{shape{level: 1, logDir: "/wal", killed: true}, false}, {shape{level: 3}, true}} {
		w, base := lossy(t, c.shape)
		damaged := filesIn(t, base, stateDir)
		options := func(disk *simdisk.Disk) Options {
			opts := w.options(disk)
			if c.backup {
				opts.Backups = w.backups(w.saved[2])
			}
			return opts
		}
		outcomes := map[Outcome]bool{}
		for n := 1; ; n++ {
			disk := base.After(simdisk.Stop{})
			disk.StopAtSync(n, simdisk.Stop{PowerCut: n%3 > 0, KeepPercent: uint64(n % 2 * 50), Seed: uint64(n)})
			want, err := Run(t.Context(), options(disk))
			check(t, err)
			if disk = disk.Stopped(); disk == nil {
				break
			}
			// A start in between serves the whole result, or nothing.
			if w.start(t, disk.After(simdisk.Stop{})) != nil {
				w.verify(t, disk.After(simdisk.Stop{}), want)
			}
			r, err := Run(t.Context(), options(disk))
			check(t, err)
			outcomes[r.Outcome] = true
			w.verify(t, disk, want)
			report, err := datadir.Check(t.Context(), w.storage(disk))
			if err != nil || len(report.Problems) > 0 || (r.Report == "") != c.backup {
				t.Fatalf("after sync %d: %+v, %+v, %v", n, r, report, err)
			}
			kept := filesIn(t, disk, report.Kept[0])
			if delete(kept, "KEEP"); !reflect.DeepEqual(kept, damaged) {
				t.Fatalf("after sync %d the old state is not as it was", n)
			}
		}
		if outcomes[Resumed] == c.backup || !outcomes[Sound] {
			t.Errorf("the second runs ended as %v", outcomes)
		}
	}
}

func TestAMissingFileThatNoManifestLists(t *testing.T) {
	w := newWorld(t, 1, shape{level: 3, auth: true, encrypted: true}, anything)
	for _, table := range []pebblestore.Table{pebblestore.Auth, pebblestore.Records, pebblestore.Values} {
		disk := w.copyDisk()
		check(t, durable.Remove(disk, filesOf(t, disk, table)[0]))
		spoilManifest(t, disk)
		r, err := Run(t.Context(), w.options(disk))
		check(t, err)
		w.verify(t, disk, r)
	}
}

// A client that creates its keys unless they exist leaves refused commands in the log, which fit older revisions.
func TestARefusedCommandIsNotTakenForTheWrite(t *testing.T) {
	const perStart = 70
	step := 0
	w := newWorld(t, 1, shape{level: 3, catchup: 70}, func(w *world) {
		n := step % perStart
		put := &pb.PutRequest{Key: fmt.Appendf(nil, "k%02d", n), Value: make([]byte, 300)}
		seed := [32]byte{byte(n)}
		if n == 41 {
			seed[1] = byte(step / perStart) // a token, which each start makes anew
		}
		_, _ = rand.NewChaCha8(seed).Read(put.Value)
		step++
		w.apply(&command.Command{Caller: w.caller("app"), Op: &command.Command_Txn{Txn: &pb.TxnRequest{
			Compare: []*pb.Compare{{Key: put.Key, Target: pb.Compare_VERSION, TargetUnion: &pb.Compare_Version{}}},
			Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: put}}},
		}}})
	})
	disk := w.copyDisk()
	edit(t, disk, filesOf(t, disk, pebblestore.Values)[0], flipAt(15000))
	opts := w.options(disk)
	r, err := Run(t.Context(), opts)
	check(t, err)
	if w.verify(t, disk, r); r.FromLog == 0 || len(r.Stale) == 0 {
		t.Errorf("got %+v", r)
	}
}

func TestAMissingFileInTheMiddleOpensNothing(t *testing.T) {
	for _, hadAuth := range []bool{false, true} {
		step := 0
		w := newWorld(t, 1, shape{level: 3, auth: hadAuth}, func(w *world) {
			switch step++; {
			case step == 100 && hadAuth:
				w.permit(3, false)
			case step == 100:
				w.auth = true
				w.enableAuth()
			case step == 250:
				w.apply(&command.Command{Caller: w.caller("root"), Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: 200}}})
			}
			w.putAsRoot(w.put())
		})
		disk := w.copyDisk()
		// These are of the flush that has the change.
		small := filesOf(t, disk, pebblestore.Revisions)
		for _, path := range []string{small[len(small)-3], filesOf(t, disk, pebblestore.Records)[1], filesOf(t, disk, pebblestore.Values)[1]} {
			check(t, durable.Remove(disk, path))
		}
		spoilManifest(t, disk)
		r, err := Run(t.Context(), w.options(disk))
		check(t, err)
		w.verify(t, disk, r)
	}
}

func spoilManifest(t *testing.T, disk *simdisk.Disk) {
	for name := range filesIn(t, disk, stateDir) {
		if strings.HasPrefix(name, "MANIFEST") {
			edit(t, disk, stateDir+"/"+name, flipAt(10))
		}
	}
}
