package state

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

func keyOf(n int) [keyring.KeyBytes]byte { return [keyring.KeyBytes]byte{byte(n), byte(n >> 8)} }

// holding adds to opts the keyring's level, and a key file with these keys, if there are any.
func holding(opts Options, keys ...int) Options {
	opts.MaxLevel, opts.KeyFile = command.KeyringLevel, nil
	var text string
	for _, n := range keys {
		text += keyring.FormatKey(keyOf(n))
	}
	if text != "" {
		opts.KeyFile = must(keyring.ParseKeyFile(text))
	}
	return opts
}

const raiseToKeyring = `caller {proof: INTERNAL} set_level {level: 2 confirmed_by: 1}`

func keyringCommand(change *command.KeyringChange) *command.Command {
	return &command.Command{Caller: command.Internal(), Op: &command.Command_Keyring{Keyring: change}}
}

func internalCommand(format string, args ...any) *command.Command {
	return commandOf("caller {proof: INTERNAL} " + fmt.Sprintf(format, args...))
}

func (f *fixture) addition(material int) *command.Command {
	return keyringCommand(must(f.keyring.Addition(keyOf(material), []uint64{self})))
}

func (f *fixture) purgeReport() *command.Command {
	round, _ := f.keyring.PurgeDue(self)
	return internalCommand(`keyring {purged {member: 1 round: %d}}`, round)
}

func (f *fixture) encrypted(c *command.Command) (encrypted *command.Command) {
	f.view(func(v *View) { encrypted = must(v.Encrypt(c, f.position.Index)) })
	return encrypted
}

func (f *fixture) want(err error, c *command.Command) {
	f.t.Helper()
	if got := f.run(c).Results[0].Err; !errors.Is(got, err) {
		f.t.Fatalf("%v: got %v, want %v", c, got, err)
	}
}

func (f *fixture) finishPass() {
	for f.keyring.Pass().Running {
		f.want(nil, internalCommand(`keyring {reencrypt {bytes: 1000}}`))
	}
}

func (f *fixture) stream() []byte {
	var rows bytes.Buffer
	f.view(func(v *View) { must(v.disk.WriteTo(&rows)) })
	return rows.Bytes()
}

func (f *fixture) hashKV() (hash uint32) {
	f.view(func(v *View) { hash = must(v.HashKV(f.t.Context(), 0)).Hash })
	return hash
}

func TestTheLifeOfAKey(t *testing.T) {
	f := newFixture(t, holding(Options{}, 1))
	f.do(`put {key: "old" value: "secret 1"}`, `auth {user_add {user: "root" password_hash: "secret 2"}}`,
		`auth {user_grant_role {user: "root" role: "root"}}`, `auth {enable {signing_key: "secret 3"}}`)
	f.want(ErrLevelTooLow, f.addition(10))
	f.do(raiseToKeyring)
	f.want(keyring.ErrOvertaken, keyringCommand(must(f.keyring.Addition(keyOf(10), nil))))
	f.want(nil, f.addition(10))

	stale := f.encrypted(internalCommand(`put {key: "stale" value: "secret 4"}`))
	write := f.encrypted(internalCommand(`put {key: "new" value: "secret 5"}`))
	f.want(nil, write)
	f.finishPass()
	if bytes.Contains(append(f.stream(), must(command.Encode(write))...), []byte("secret")) {
		t.Error("something is in plaintext")
	}

	remove := internalCommand(`keyring {remove {id: 1}}`)
	f.want(keyring.ErrKeyInUse, remove) // it is active
	f.want(nil, f.addition(11))
	f.want(keyring.ErrKeyInUse, remove) // values are encrypted with it
	f.finishPass()
	f.want(keyring.ErrKeyInUse, remove) // files hold those
	f.want(nil, f.purgeReport())
	f.want(nil, remove)
	f.want(keyring.ErrNoSuchKey, remove)
	f.want(keyring.ErrKeyRemoved, stale)

	check(t, f.store.Flush())
	f.reopen(holding(Options{}, 2, 1))
	f.want(nil, keyringCommand(must(f.keyring.Rewrapping([]uint64{self}))))
	check(t, f.store.Flush())
	for _, wrong := range []Options{holding(Options{}), holding(Options{}, 1)} {
		if _, err := Open(f.store, wrong); !errors.Is(err, keyring.ErrWrongKey) {
			t.Errorf("opened without the new key: %v", err)
		}
	}
	f.reopen(holding(Options{}, 2))
	f.expect(`key: "old"`, `count: 1 kvs {key: "old" value: "secret 1" create_revision: 2 mod_revision: 2 version: 1}`)
	if root, _ := f.auth.User("root"); string(root.PasswordHash) != "secret 2" || string(f.auth.SigningKey()) != "secret 3" {
		t.Errorf("root is %v", root)
	}
}

func TestASecretInClearAsksForAnotherPurge(t *testing.T) {
	f := newFixture(t, holding(Options{}, 1))
	f.do(raiseToKeyring)
	f.want(nil, f.addition(10))
	f.finishPass()
	f.want(nil, f.purgeReport())
	for _, c := range []*command.Command{f.encrypted(putOf("k", []byte("secret"))), putOf("k", []byte("secret"))} {
		f.want(nil, c)
		if _, due := f.keyring.PurgeDue(self); due != (c.GetEncrypted() == nil) || bytes.Contains(f.stream(), []byte("secret")) {
			t.Errorf("after %v: a purge is due: %v", c, due)
		}
	}
}

func TestOnlyANewClusterWaitsForItsFirstKey(t *testing.T) {
	f := newFixture(t, holding(Options{}, 1))
	expect := func(want error, when string) {
		f.view(func(v *View) {
			if _, err := v.Encrypt(putOf("k", nil), 0); !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", when, err, want)
			}
		})
	}
	expect(ErrNoKeyYet, "founding")
	f.do(raiseToKeyring)
	expect(ErrNoKeyYet, "never written to")
	f.do(`put {key: "through a member with no key file"}`)
	expect(nil, "in service")
}

func TestAMemberWithoutTheKeyStopsBeforeIt(t *testing.T) {
	holder := newFixture(t, holding(Options{}, 1))
	unconfirmed := keyringCommand(must(holder.keyring.Addition(keyOf(10), []uint64{99})))
	for _, opts := range []Options{holding(Options{}), holding(Options{}, 2)} {
		f := newFixture(t, opts)
		f.do(raiseToKeyring)
		f.want(keyring.ErrOvertaken, unconfirmed)
		entry := []*raftpb.Entry{entryOf(f.position.Index+1, f.entryHeader(), putOf("k", nil), holder.addition(10))}
		_, err := f.Apply(entry)
		if _, ok := errors.AsType[*command.UnreadableError](err); !ok || !errors.Is(err, keyring.ErrWrongKey) || f.keys.Revision() != 1 {
			t.Fatalf("got %v at revision %d", err, f.keys.Revision())
		}
		check(t, f.store.Flush())
		f.reopen(holding(Options{}, 1))
		if must(f.Apply(entry)); !f.keyring.Active() {
			t.Error("it does not go on once it has the key")
		}
	}
}

// encryptedHistory applies random commands, among changes to the keyring, to f, which holds keys 2 and 1. It checks
// each result against a machine without encryption, and returns the entries with their digests.
func encryptedHistory(t *testing.T, f *fixture, g *generator, length int) (entries []*raftpb.Entry, digests []uint64) {
	plain := newFixture(t, Options{})
	add := func(commands ...*command.Command) Outcome {
		e := entryOf(f.position.Index+1, f.entryHeader(), commands...)
		outcome := must(f.Apply([]*raftpb.Entry{e})).Entries[0]
		entries, digests = append(entries, e), append(digests, outcome.Digest)
		return outcome
	}
	add(commandOf(raiseToKeyring))
	add(keyringCommand(f.keyring.Declaration(self)))
	for _, text := range []string{
		`auth {user_add {user: "ann" password_hash: "x" id: 1}}`, `auth {role_add {name: "a"}}`,
		`auth {role_grant_permission {name: "a" perm {permType: READWRITE key: "k0" range_end: "k6"}}}`,
		`auth {role_grant_permission {name: "a" perm {permType: READ key: "k7"}}}`,
		`auth {user_grant_role {user: "ann" role: "a"}}`, `put {key: "first" value: "v"}`,
	} {
		c := commandOf(text)
		check(t, add(c).Results[0].Err)
		plain.run(c)
	}
	for i := range length {
		g.revision, g.compacted = f.keys.Revision(), f.keys.Compacted()
		c := g.command()
		commands := []*command.Command{f.encrypted(c)}
		if g.oneIn(10) {
			commands[0] = c
		}
		for range g.IntN(3) {
			switch keys := f.keyring.Keys(); {
			case i < length/8:
			case len(keys) == 0 || g.oneIn(25):
				commands = append(commands, f.addition(i))
			case f.keyring.Pass().Running:
				commands = append(commands, internalCommand(`keyring {reencrypt {bytes: %d}}`, g.IntN(3000)))
			case g.oneIn(10):
				commands = append(commands, keyringCommand(must(f.keyring.Rewrapping([]uint64{self}))))
			default:
				commands = append(commands, f.purgeReport(), internalCommand(`keyring {remove {id: %d}}`, keys[0].ID))
			}
		}
		got, want := add(commands...).Results[0], plain.run(c).Results[0]
		if fmt.Sprint(got.Err) != fmt.Sprint(want.Err) || !proto.Equal(got.Response, want.Response) {
			t.Fatalf("%v: got %v, want %v", c, got, want)
		}
	}
	if f.hashKV() != plain.hashKV() {
		t.Fatal("the stored values are not those of a machine without encryption")
	}
	return entries, digests
}

func TestEncryptionChangesNoResultAndMembersAgreeOnIt(t *testing.T) {
	removed := 0
	for seed := range uint64(8) {
		g := newGenerator(seed)
		f := newFixture(t, holding(Options{MemoryBudget: 1}, 2, 1))
		entries, digests := encryptedHistory(t, f, g, 150)
		removed += int(f.keyring.Keys()[0].ID) - 1

		other := newFixture(t, holding(g.options(), 1, 2))
		for other.position.Index < f.position.Index {
			rest := entries[other.position.Index-1:]
			for _, o := range must(other.Apply(rest[:min(len(rest), 1+g.IntN(30))])).Entries {
				if o.Digest != digests[o.Index-2] {
					t.Fatalf("seed %d: the digests differ at index %d", seed, o.Index)
				}
			}
			switch g.IntN(5) {
			case 0:
				other.collectAll()
			case 1:
				other.restart()
			case 2:
				other.reopen(holding(g.options(), 2))
			}
		}
		if other.hash() != f.hash() {
			t.Fatalf("seed %d: the states differ", seed)
		}
		// Also what waits for Collect must open.
		other.view(func(v *View) {
			check(t, v.disk.Scan(pebblestore.Values, func(key, row []byte) (err error) {
				if keyring.IsEncrypted(row) || !v.keyring.Pass().Running {
					_, err = v.keyring.DecryptRow(pebblestore.Values, key, row)
				}
				return err
			}))
		})
	}
	if removed < 8 {
		t.Errorf("only %d keys were removed", removed)
	}
}

// These are as level1Log and level1Rows, with the key file of keys 2 and 1.
const (
	level2Log  = "testdata/level2.log"
	level2Rows = "testdata/level2.rows"
)

func TestLevel2IsAsRecorded(t *testing.T) {
	opts := holding(Options{}, 2, 1)
	if _, err := os.Stat(level2Log); *record && errors.Is(err, os.ErrNotExist) {
		recordLevel2(t, newFixture(t, opts))
	}
	f := newFixture(t, opts)
	for line := range strings.Lines(string(must(os.ReadFile(level2Log)))) {
		want, encoded, _ := strings.Cut(strings.TrimSpace(line), " ")
		e := new(raftpb.Entry)
		check(t, proto.Unmarshal(must(base64.StdEncoding.DecodeString(encoded)), e))
		if got := fmt.Sprintf("%016x", must(f.Apply([]*raftpb.Entry{e})).Entries[0].Digest); got != want {
			t.Fatalf("entry %d gives digest %s, and gave %s when it was recorded", e.GetIndex(), got, want)
		}
	}
	hash, pass := f.hash(), f.keyring.Pass()
	if !pass.Running {
		t.Error("the recorded log does not end in the middle of a pass")
	}
	if slices.ContainsFunc(f.keyring.Keys(), func(k keyring.Key) bool { return k.ID == 1 }) {
		t.Error("the recorded log never rotates and removes a key")
	}
	f.fs = vfs.NewCrashableMem()
	check(t, pebblestore.Import(f.fs, "", testStore, bytes.NewReader(must(os.ReadFile(level2Rows)))))
	if f.reopen(opts); f.hash() != hash || !reflect.DeepEqual(f.keyring.Pass(), pass) {
		t.Fatal("the recorded state is not the one that its log gives")
	}
	values := f.hashKV()
	if f.finishPass(); f.hashKV() != values {
		t.Error("the rest of the recorded pass changes values")
	}
}

func recordLevel2(t *testing.T, f *fixture) {
	entries, digests := encryptedHistory(t, f, newGenerator(1), 100)
	expect := func(want error, c *command.Command) {
		e := entryOf(f.position.Index+1, f.entryHeader(), c)
		outcome := must(f.Apply([]*raftpb.Entry{e})).Entries[0]
		if got := outcome.Results[0].Err; !errors.Is(got, want) {
			t.Fatalf("%v: got %v, want %v", c, got, want)
		}
		entries, digests = append(entries, e), append(digests, outcome.Digest)
	}
	for i := range 4 {
		expect(nil, f.encrypted(putOf(fmt.Sprint("last", i), bytes.Repeat([]byte{'v'}, 100))))
	}
	expect(nil, f.addition(1000))
	compacted := f.keys.Revision() - 2
	expect(nil, internalCommand(`compact {revision: %d}`, compacted))
	expect(keyring.ErrOvertaken, internalCommand(`keyring {reencrypt {bytes: 100 compacted: %d}}`, compacted-1))
	expect(nil, internalCommand(`keyring {reencrypt {bytes: 100 compacted: %d}}`, compacted))

	var log bytes.Buffer
	for i, e := range entries {
		fmt.Fprintf(&log, "%016x %s\n", digests[i], base64.StdEncoding.EncodeToString(must(proto.Marshal(e))))
	}
	check(t, os.WriteFile(level2Log, log.Bytes(), 0o644))
	check(t, os.WriteFile(level2Rows, f.stream(), 0o644))
}

func TestEveryMemberThatHoldsBackAKeyIsNamed(t *testing.T) {
	f := newFixture(t, holding(Options{}, 1))
	f.do(raiseToKeyring)
	f.want(nil, f.addition(10))
	f.finishPass()
	f.do(`member_change {kind: ADD_VOTER id: 2 peer_urls: "http://b:1"}`)
	f.want(nil, f.addition(11))
	f.finishPass()
	err := f.run(internalCommand(`keyring {remove {id: 1}}`)).Results[0].Err
	if !errors.Is(err, keyring.ErrKeyInUse) || strings.Count(err.Error(), "has yet to purge") != 2 {
		t.Errorf("got %v, want both members named", err)
	}
}
