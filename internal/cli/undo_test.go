package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/quointest"
)

// An undoRig is a member, and a user with a home directory.
type undoRig struct {
	*testing.T
	client        *clientv3.Client
	home, backups string
}

func newUndoRig(t *testing.T, options ...quointest.Option) *undoRig {
	return &undoRig{T: t, client: quointest.New(t, options...), home: t.TempDir()}
}

// newBackedUpRig has encrypted backups.
func newBackedUpRig(t *testing.T) *undoRig {
	backups, keyFile := t.TempDir(), filepath.Join(t.TempDir(), "key")
	if code := newApp(nil, io.Discard, t.Output(), nil).run(t.Context(), []string{"keyring", "generate", keyFile}); code != exitOK {
		t.Fatal("no key file")
	}
	r := newUndoRig(t, func(c *quoin.Config) {
		c.BackupURL, c.BackupShipInterval, c.EncryptionKeyFile = backups, 20*time.Millisecond, keyFile
	})
	r.backups = backups
	r.awaitBackup(1)
	return r
}

func (r *undoRig) awaitBackup(revision int64) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if files, _ := filepath.Glob(fmt.Sprintf("%s/*-r%d.*", r.backups, revision)); len(files) > 0 {
			return
		} else if time.Now().After(deadline) {
			r.Fatalf("revision %d is not backed up", revision)
		}
	}
}

// writerFunc lets a test act when a command prints.
type writerFunc func(text string)

func (f writerFunc) Write(p []byte) (int, error) { f(string(p)); return len(p), nil }

func (r *undoRig) run(ctx context.Context, printed writerFunc, format string, args ...any) (code int, output string) {
	environ := []string{"ETCDCTL_ENDPOINTS=" + r.client.Endpoints()[0], "ETCDCTL_DIAL_TIMEOUT=1m", "ETCDCTL_COMMAND_TIMEOUT=1m", "HOME=" + r.home}
	out := writerFunc(func(text string) {
		if output += text; printed != nil {
			printed(text)
		}
	})
	return newApp(strings.NewReader(""), out, out, environ).run(ctx, strings.Fields(fmt.Sprintf(format, args...))), output
}

func (r *undoRig) exits(want int, format string, args ...any) string {
	r.Helper()
	code, output := r.run(r.Context(), nil, format, args...)
	if code != want {
		r.Fatalf("%s: exit code %d, want %d:\n%s", fmt.Sprintf(format, args...), code, want, output)
	}
	return output
}

func (r *undoRig) do(ops ...clientv3.Op) int64 {
	r.Helper()
	reply, err := r.client.Txn(r.Context()).Then(ops...).Commit()
	if err != nil {
		r.Fatal(err)
	}
	return reply.Header.Revision
}

func (r *undoRig) compact(revision int64) {
	r.Helper()
	if _, err := r.client.Compact(r.Context(), revision); err != nil {
		r.Fatal(err)
	}
}

func (r *undoRig) keys(prefix string) map[string]string {
	r.Helper()
	reply, err := r.client.Get(r.Context(), prefix, clientv3.WithPrefix())
	if err != nil {
		r.Fatal(err)
	}
	keys := map[string]string{}
	for _, kv := range reply.Kvs {
		keys[string(kv.Key)] = string(kv.Value)
	}
	return keys
}

// instant returns a time that lies strictly between the writes before the call and those after it.
func instant() string {
	at := time.Now().Add(time.Millisecond)
	for time.Since(at) < 2*time.Millisecond {
		time.Sleep(time.Millisecond)
	}
	return at.Format(time.RFC3339Nano)
}

func jsonLines[T any](t *testing.T, output string) (all []T) {
	for line := range strings.Lines(output) {
		var item T
		if !strings.HasPrefix(line, "{") {
			continue
		}
		if err := json.Unmarshal([]byte(line), &item); err != nil {
			t.Fatal(err)
		}
		all = append(all, item)
	}
	return all
}

// Each seed writes at random, compacts anywhere, and undoes any window.
func TestUndoAgreesWithAModel(t *testing.T) {
	r := newBackedUpRig(t)
	for seed := range uint64(40) {
		random, prefix := rand.New(rand.NewPCG(seed, 1)), fmt.Sprintf("/%d/", seed)
		first := r.do(clientv3.OpPut("/outside", prefix))
		states, written := []map[string]string{{}}, []string{""}
		for len(states) < 30 {
			key, state := prefix+fmt.Sprint(random.IntN(8)), maps.Clone(states[len(states)-1])
			if _, exists := state[key]; exists && random.IntN(2) == 0 {
				delete(state, key)
				r.do(clientv3.OpDelete(key))
			} else {
				state[key] = fmt.Sprint("v", random.IntN(3))
				r.do(clientv3.OpPut(key, state[key]))
			}
			states, written = append(states, state), append(written, key)
		}
		r.awaitBackup(first + 29)
		r.compact(first + random.Int64N(30))
		to := random.IntN(30)
		until := to + random.IntN(30-to)

		var changed []string
		for _, c := range jsonLines[changeRecord](t, r.exits(0, "changes --prefix %s --since %d --json", prefix, first+int64(to))) {
			if changed = append(changed, *c.Key); c.Time.IsZero() {
				t.Errorf("seed %d: revision %d has no time", seed, c.ModRevision)
			}
		}
		if !slices.Equal(changed, written[to+1:]) {
			t.Fatalf("seed %d: the changes are %v, want %v", seed, changed, written[to+1:])
		}

		want := maps.Clone(states[29])
		var left, wantLeft []string
		for _, key := range slices.Compact(slices.Sorted(slices.Values(written[to+1 : until+1]))) {
			switch was, existed := states[to][key]; {
			case was == states[until][key] || was == want[key]:
			case slices.Contains(written[until+1:], key):
				wantLeft = append(wantLeft, key)
			case existed:
				want[key] = was
			default:
				delete(want, key)
			}
		}
		output := r.exits(0, "undo --prefix %s --to-revision %d --until-revision %d --yes --json", prefix, first+int64(to), first+int64(until))
		for _, e := range jsonLines[editRecord](t, output) {
			if e.Action == "written-later" {
				left = append(left, *e.Key)
			}
		}
		if got := r.keys(prefix); !maps.Equal(got, want) || !slices.Equal(left, wantLeft) || r.keys("/outside")["/outside"] != prefix {
			t.Fatalf("seed %d: got %v and left %v, want %v and %v\n%s", seed, got, left, want, wantLeft, output)
		}
	}
}

func TestTimesAreFoundInTheStoreAndInTheBackups(t *testing.T) {
	r := newBackedUpRig(t)
	var times []string
	for i := range 4 {
		r.awaitBackup(r.do(clientv3.OpPut("/a", fmt.Sprint(i))))
		times = append(times, instant())
	}
	for _, compaction := range []int64{0, 4, 5} {
		if compaction > 0 {
			r.compact(compaction)
		}
		for i, at := range times {
			if got := r.exits(0, "get /a --at %s", at); got != fmt.Sprintln(i) {
				t.Errorf("compacted at %d: at time %d it was %q", compaction, i, got)
			}
		}
	}
	if output := r.exits(1, "undo --prefix /a --to-time -1h --yes"); !strings.Contains(output, "no full backup from before") {
		t.Error(output)
	}
	if output := r.exits(3, "changes --prefix /a --since 1h"); strings.Count(output, "\t/a\n") != 4 {
		t.Error(output)
	}
	r.exits(0, "undo --prefix /a --to-time %s --yes", times[0])
	if got := r.keys("/a")["/a"]; got != "0" {
		t.Errorf("it is %q", got)
	}
}

func TestAGapInTheBackupsIsNeverPassedOver(t *testing.T) {
	r := newBackedUpRig(t)
	for _, op := range []clientv3.Op{clientv3.OpPut("/a", "1"), clientv3.OpDelete("/a"), clientv3.OpPut("/a", "2"), clientv3.OpDelete("/a"), clientv3.OpPut("/b", "")} {
		r.awaitBackup(r.do(op))
	}
	r.compact(6)
	lost, _ := filepath.Glob(r.backups + "/*-r[45].*")
	for _, file := range lost {
		if err := os.Remove(file); err != nil {
			t.Fatal(err)
		}
	}
	if output := r.exits(1, "undo --prefix /a --to-revision 2 --until-revision 3 --yes"); !strings.Contains(output, "revisions 4 to 5") {
		t.Error(output)
	}
	r.exits(1, "get /a --at 4")
	if output := r.exits(3, "changes --since 1"); !strings.Contains(output, "revisions 4 to 5") || strings.Count(output, "\t/") != 3 {
		t.Error(output)
	}
}

func TestUndoOverwritesNoRaceAndRevivesNoLease(t *testing.T) {
	r := newUndoRig(t)
	var leases [3]clientv3.LeaseID
	for i := range leases {
		granted, err := r.client.Grant(t.Context(), 3600)
		if err != nil {
			t.Fatal(err)
		}
		leases[i] = granted.ID
	}
	revoke := func(i int) {
		if _, err := r.client.Revoke(t.Context(), leases[i]); err != nil {
			t.Error(err)
		}
	}
	good := r.do(clientv3.OpPut("/plain", "1"), clientv3.OpPut("/raced", "1"), clientv3.OpPut("/same", "1"), clientv3.OpPut("/held", "1", clientv3.WithLease(leases[0])),
		clientv3.OpPut("/ended", "1", clientv3.WithLease(leases[1])), clientv3.OpPut("/ending", "1", clientv3.WithLease(leases[2])))
	r.do(clientv3.OpDelete("/", clientv3.WithPrefix()))
	revoke(1)
	code, output := r.run(t.Context(), func(text string) {
		if strings.Contains(text, "create        /same") { // the last line of the plan
			r.do(clientv3.OpPut("/raced", "theirs"), clientv3.OpPut("/same", "1"))
			revoke(2)
		}
	}, "undo --prefix / --to-revision %d --yes", good)
	want := map[string]string{"/plain": "1", "/raced": "theirs", "/same": "1", "/held": "1"}
	if got := r.keys("/"); code != exitUnhealthy || !maps.Equal(got, want) {
		t.Fatalf("exit code %d, keys %v\n%s", code, got, output)
	}
	for _, line := range []string{"raced         /raced", "lease-ended   /ended", "lease-ended   /ending"} {
		if !strings.Contains(output, line) {
			t.Errorf("%q is missing:\n%s", line, output)
		}
	}
	if revoke(0); r.keys("/held")["/held"] != "" {
		t.Error("the key came back without its lease")
	}
}

func TestAnInterruptedUndoKeepsItsWindow(t *testing.T) {
	r := newUndoRig(t, func(c *quoin.Config) { c.MaxTxnOps = 20 })
	for i := range 100 {
		r.do(clientv3.OpPut(fmt.Sprintf("/k/%03d", i), "good"))
	}
	at := instant()
	r.do(clientv3.OpDelete("/k/", clientv3.WithPrefix()))
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	code, output := r.run(ctx, func(text string) {
		switch {
		case strings.Contains(text, "--dry-run lists"):
			r.do(clientv3.OpPut("/k/030", "theirs"))
		case strings.Contains(text, "raced"):
			interrupt()
		}
	}, "undo --prefix /k/ --to-time %s --yes", at)
	if n := len(r.keys("/k/")); code != exitFailure || n < 30 || n == 100 || !strings.Contains(output, "interrupted after") {
		t.Fatalf("exit code %d with %d keys:\n%s", code, n, output)
	}
	// Worked out again, the window would reach to the present, and take the other writer's key too.
	output = r.exits(0, "undo --prefix /k/ --to-time %s --yes", at)
	if got := r.keys("/k/"); len(got) != 100 || got["/k/030"] != "theirs" || !strings.Contains(output, "back: quoin undo --prefix /k/ --to-revision 103 ") {
		t.Fatalf("%d keys, and %q:\n%s", len(got), got["/k/030"], output)
	}
	if r.exits(0, "undo --prefix /k/ --to-time %s --yes", at); r.keys("/k/030")["/k/030"] != "good" {
		t.Error("a finished undo still has its window")
	}
}

func TestAValueThatIsTooLargeKeepsTheWholeImportOut(t *testing.T) {
	r, file := newUndoRig(t, func(c *quoin.Config) { c.MaxRequestBytes = 4096 }), filepath.Join(t.TempDir(), "keys")
	lines := func(last int) []byte {
		return fmt.Appendf(nil, `{"key":"a","value":%q}`+"\n"+`{"key":"b","value":%[1]q}`+"\n"+`{"key":"c","value":%q}`, strings.Repeat("x", 3000), strings.Repeat("x", last))
	}
	for last, want := range map[int][2]int{5000: {exitFailure, 0}, 3000: {exitOK, 3}} {
		r.do(clientv3.OpDelete("a", clientv3.WithFromKey()))
		if err := os.WriteFile(file, lines(last), 0o600); err != nil {
			t.Fatal(err)
		}
		if output := r.exits(want[0], "import %s", file); len(r.keys("")) != want[1] {
			t.Errorf("with %d bytes:\n%s", last, output)
		}
	}
}

func TestAnExpiryIsNamedAsTheCause(t *testing.T) {
	r := newUndoRig(t)
	r.exits(0, "put /session 1 --ttl 1s")
	r.exits(0, "watch /session --rev 3 --count 1")
	if output := r.exits(0, "history /session"); !strings.Contains(output, "as its lease expired") {
		t.Error(output)
	}
}

func TestShellWordsSurviveAShell(t *testing.T) {
	for text, want := range map[string]string{"/a/b-c": "/a/b-c", "": "''", "it's $x": `'it'\''s $x'`, "a\n'\\\xff": `$'a\n\'\\\xff'`} {
		if got := shellWord(text); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestAnotherClusterGetsNoneOfTheCommandsCredentials(t *testing.T) {
	r, other := newUndoRig(t), newUndoRig(t)
	other.do(clientv3.OpPut("/a", "1"))
	for _, client := range []*clientv3.Client{r.client, other.client} {
		_, added := client.UserAdd(t.Context(), "root", "pw")
		_, granted := client.UserGrantRole(t.Context(), "root", "root")
		if _, err := client.AuthEnable(t.Context()); errors.Join(added, granted, err) != nil {
			t.Fatal(added, granted, err)
		}
	}
	line := "copy --prefix / --user root:pw --from " + other.client.Endpoints()[0]
	if output := r.exits(1, "%s", line); !strings.Contains(output, "give --from-user") {
		t.Error(output)
	}
	r.exits(0, "%s --from-user root:pw", line)
	r.exits(0, "get /a --user root:pw")
}

func TestAnInterruptedCopyKeepsItsSource(t *testing.T) {
	r := newUndoRig(t, func(c *quoin.Config) { c.MaxTxnOps = 20 })
	for i := range 100 {
		r.do(clientv3.OpPut(fmt.Sprintf("/k/%03d", i), "good"))
	}
	instant()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	const line = "copy --prefix /k/ --at -1ms --to-prefix /l/ --yes"
	_, output := r.run(ctx, func(text string) {
		switch {
		case strings.Contains(text, "--dry-run lists"):
			r.do(clientv3.OpPut("/l/030", "good too"), clientv3.OpDelete("/k/", clientv3.WithPrefix()))
		case strings.Contains(text, "raced"):
			interrupt()
		}
	}, line)
	if instant(); !strings.Contains(output, "--at 101") {
		t.Error(output)
	}
	if r.exits(0, line); len(r.keys("/l/")) != 100 {
		t.Errorf("%d keys were copied", len(r.keys("/l/")))
	}
}

func TestATimePastTheBackupsIsNotRounded(t *testing.T) {
	r, location := newUndoRig(t), t.TempDir()
	r.do(clientv3.OpPut("/a", "1"))
	r.exits(0, "backup save %s", location)
	instant()
	r.do(clientv3.OpPut("/b", "1"))
	if output := r.exits(1, "copy --prefix / --from %s --at %s --prune --yes", location, instant()); !strings.Contains(output, "give --at 2") {
		t.Error(output)
	}
}

func TestAnImportThatIsPermittedInPartWritesNothing(t *testing.T) {
	r, file := newUndoRig(t), filepath.Join(t.TempDir(), "keys")
	var lines []byte
	for i := range 300 {
		lines = fmt.Appendf(lines, "{\"key\":\"/%03d\",\"value\":\"\"}\n", i)
	}
	if err := os.WriteFile(file, lines, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{
		"role add w", "role grant-permission w read / --prefix", "role grant-permission w write /0 /250", "user add w:pw", "user grant-role w w",
		"user add root:pw", "user grant-role root root", "auth enable",
	} {
		r.exits(0, "%s", line)
	}
	if output := r.exits(1, "import %s --user w:pw", file); !strings.Contains(output, `nothing was written, as "/250"`) {
		t.Error(output)
	}
	r.exits(4, "get /000 --user w:pw")
}
