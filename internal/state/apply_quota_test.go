package state

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/quota"
)

func atQuotaLevel(b *Builder) { b.Level = command.QuotaLevel }

func (f *fixture) uses(prefix string, want quota.Usage) {
	f.t.Helper()
	f.view(func(v *View) {
		f.t.Helper()
		all := v.Quotas().All()
		if got := all[slices.IndexFunc(all, func(q quota.Quota) bool { return q.Prefix == prefix })].Used; got != want {
			f.t.Fatalf("%s uses %+v, want %+v", prefix, got, want)
		}
	})
}

func TestAQuotaCountsHistory(t *testing.T) {
	f := newFixture(t, Options{}, atQuotaLevel)
	const put = `put {key: "a/k" value: "1234567"}`
	f.do(put, `quota {prefix: "a/" bytes: 30}`, put, put)
	const text = `quota exceeded: prefix "a/" uses 30 of its 30 bytes, history included, and this write adds 10: `
	if err := f.run(commandOf(put)).Results[0].Err; !strings.HasPrefix(err.Error(), text) {
		t.Errorf("got %v", err)
	}
	f.refuse(quota.ErrExceeded, `put {key: "a/"}`)
	f.do(`put {key: "a" value: "outside"}`, `put {key: "a0" value: "outside"}`, `compact {revision: 3}`)
	f.uses("a/", quota.Usage{Bytes: 20, Revisions: 2, Keys: 1})
	f.do(`put {key: "a/k" ignore_value: true}`, `delete_range {key: "a/k"}`)
	f.uses("a/", quota.Usage{Bytes: 33, Revisions: 4})
	f.refuse(quota.ErrExceeded, `put {key: "a/k"}`)
	f.do(`compact {revision: 8}`)
	f.uses("a/", quota.Usage{})

	f.do(`lease_grant {ID: 1 TTL: 5}`, `put {key: "a/l" value: "12345678901234567" lease: 1}`)
	f.refuse(quota.ErrExceeded, `put {key: "a/l" ignore_value: true}`)
	f.do(`quota {prefix: "a/" bytes: 1}`, `lease_revoke {ID: 1}`)
	f.uses("a/", quota.Usage{Bytes: 23, Revisions: 2})
}

func TestTinyRewritesRunOutOfRevisions(t *testing.T) {
	f := newFixture(t, Options{}, atQuotaLevel)
	f.do(`quota {prefix: "a" bytes: 25600 keys: 7}`)
	results := f.run(slices.Repeat([]*command.Command{putOf("a", nil)}, 10_108)...).Results
	if err := results[10_107].Err; results[10_106].Err != nil || !errors.Is(err, quota.ErrExceeded) || !strings.Contains(err.Error(), "10107 uncompacted revisions") {
		t.Fatalf("got %v", err)
	}
	f.do(`compact {revision: 100}`, `put {key: "a"}`)
}

func TestAWritePastAQuotaRaisesNoAlarm(t *testing.T) {
	f := newFixture(t, Options{}, atQuotaLevel)
	f.quota = 20
	f.do(`quota {prefix: "a" bytes: 10}`)
	large := fmt.Sprintf(`{key: "a" value: %q}`, strings.Repeat("v", 30))
	f.refuse(quota.ErrExceeded, "put "+large)
	f.refuse(quota.ErrExceeded, "txn {success {request_put "+large+"}}")
	if f.do(`put {key: "b"}`); f.cluster.HasAlarm(pb.AlarmType_NOSPACE) {
		t.Fatal("NOSPACE is up")
	}
	f.refuse(ErrNoSpace, `put {key: "b" value: "12345678901234567890"}`)
	f.do(`quota {prefix: "b" bytes: 1}`)
}

func TestTheCompactorWritesPastAQuota(t *testing.T) {
	f := newFixture(t, Options{}, atQuotaLevel)
	f.do(`quota {prefix: "c" bytes: 1}`, `txn {success {request_put {key: "compact_rev_key" value: "7"}}}`)
	f.refuse(quota.ErrExceeded, `txn {success {request_put {key: "compact_rev_key" value: "123456789012345678901"}}}`)
}

func TestChangesOfQuotas(t *testing.T) {
	old := newFixture(t, Options{})
	old.refuse(ErrLevelTooLow, `quota {prefix: "a" bytes: 1}`)

	f := newFixture(t, Options{}, atQuotaLevel)
	for _, bad := range []string{`bytes: 1`, `prefix: "a"`, `prefix: "a" keys: -1`, `prefix: "a" bytes: 9000000000000000000`, `keys: 1 prefix: "` + strings.Repeat("a", 257) + `"`} {
		f.refuse(quota.ErrInvalid, "quota {"+bad+"}")
	}
	f.do(`quota {prefix: "a" bytes: 5 keys: 6}`, `quota {prefix: "a" keys: 7}`, `quota {prefix: "none" bytes: 0 keys: 0}`)
	if got := f.keys.Quotas().Limits(); !slices.Equal(got, quota.Limits{{Prefix: "a", Bytes: 5, Keys: 7}}) {
		t.Fatalf("got %v", got)
	}
	for i := range quota.MaxCount - 1 {
		f.do(fmt.Sprintf(`quota {prefix: "%d" keys: 1}`, i))
	}
	f.refuse(quota.ErrTooMany, `quota {prefix: "b" keys: 1}`)
	f.do(`quota {prefix: "a" keys: 1}`, `quota {prefix: "a" bytes: 0 keys: 0}`, `quota {prefix: "b" keys: 1}`,
		`auth {user_add {user: "root" id: 1}}`, `auth {user_grant_role {user: "root" role: "root"}}`, `auth {user_add {user: "u" id: 2}}`, `auth {enable {signing_key: "k"}}`)
	const user = `caller {proof: CERTIFICATE user: "u"} `
	f.refuse(auth.ErrPermissionDenied, user+`quota {prefix: "b" keys: 0}`)
	f.refuse(auth.ErrPermissionDenied, user+`txn {success {request_put {key: "b1"}} success {request_put {key: "b2"}}}`)
}

func TestApplyTakesACountOnlyIfItFitsTheStore(t *testing.T) {
	f := newFixture(t, Options{}, atQuotaLevel)
	f.do(`put {key: "a" value: "1"}`, `put {key: "a" value: "2"}`)
	for count, want := range map[string]int64{
		`revision: 2 store_bytes: 2`: 102, // which shows that apply did not count
		`revision: 2 store_bytes: 3`: 4, `revision: 4 store_bytes: 4`: 4,
	} {
		f.do(`quota {prefix: "a" bytes: 1 count {bytes: 100 revisions: 1 ` + count + `}}`)
		f.uses("a", quota.Usage{Bytes: want, Revisions: 2, Keys: 1})
		f.do(`quota {prefix: "a" bytes: 0}`)
	}
}

func TestAWrongCountShowsInTheScrubAndTheDigest(t *testing.T) {
	sound, wrong := newFixture(t, Options{}, atQuotaLevel), newFixture(t, Options{}, atQuotaLevel)
	for _, f := range []*fixture{sound, wrong} {
		f.do(`quota {prefix: "a" bytes: 100}`)
	}
	wrong.keys.Quotas().Add([]byte("a"), quota.Usage{Bytes: 1})
	if put := putOf("a", nil); sound.run(put).Digest == wrong.run(put).Digest {
		t.Error("the digests agree")
	}
	wrong.view(func(v *View) {
		if _, err := v.Hash(t.Context()); !errors.Is(err, pebblestore.ErrDamaged) {
			t.Errorf("the scrub gives %v", err)
		}
	})
}

// storedUsage counts a prefix from the records on disk.
func storedUsage(f *fixture, prefix string) (u quota.Usage) {
	f.view(func(v *View) {
		live := map[string]bool{}
		check(f.t, v.Records(func(r kv.Record) error {
			if bytes.HasPrefix(r.KV.Key, []byte(prefix)) {
				if live[string(r.KV.Key)] = !r.Tombstone; !r.Tombstone || r.Revision > v.Compacted() {
					u.Bytes, u.Revisions = u.Bytes+int64(len(r.KV.Key)+len(r.KV.Value)), u.Revisions+1
				}
			}
			return nil
		}))
		for _, is := range live {
			if is {
				u.Keys++
			}
		}
	})
	return u
}

func randomQuotaStep(rng *rand.Rand, revision int64) string {
	key := func(most int) (k string) {
		for range 1 + rng.IntN(most) {
			k += []string{"a", "b", `\377`}[rng.IntN(3)]
		}
		return k
	}
	put := func() string { return fmt.Sprintf(`{key: "%s" value: %q}`, key(3), strings.Repeat("v", rng.IntN(9))) }
	deletion := func() string {
		return fmt.Sprintf(`{key: "%s" range_end: "%s"}`, key(3), []string{"", "", "", key(2), key(3), `\0`}[rng.IntN(6)])
	}
	ops := func(branch string) (text string) {
		for range rng.IntN(4) {
			text += branch + []string{" {request_put " + put(), " {request_delete_range " + deletion(), " {request_txn {success {request_put " + put() + "}}"}[rng.IntN(3)] + "} "
		}
		return text
	}
	switch n := rng.IntN(20); {
	case n < 2:
		return fmt.Sprintf(`quota {prefix: "%s" bytes: %d keys: %d}`, key(2), 40*rng.IntN(4), rng.IntN(4))
	case n < 4:
		return fmt.Sprintf("compact {revision: %d}", revision-rng.Int64N(5))
	case n < 5:
		return "delete_range " + deletion()
	case n < 12:
		return "put " + put()
	}
	return fmt.Sprintf(`txn {compare {key: "%s" version: 0} %s %s}`, key(1), ops("success"), ops("failure"))
}

// A write is refused exactly if, done on a copy with no quotas, it leaves a prefix that it adds to past its limit. And a
// member that collects and restarts agrees with one that does neither.
func TestQuotasAreExact(t *testing.T) {
	refusals, swaps := 0, 0
	for seed := range uint64(3) {
		rng := rand.New(rand.NewPCG(seed, 19))
		f, restless := newFixture(t, Options{}, atQuotaLevel), newFixture(t, Options{CollectStep: 2}, atQuotaLevel)
		var counted *command.Command
		for range 250 {
			text := randomQuotaStep(rng, f.keys.Revision())
			c, quotas := commandOf(text), f.keys.Quotas().All()
			if change := c.GetQuota(); change != nil && counted == nil { // it comes a few steps later, with the count of now
				change.Count, counted = f.keys.Count(change.Prefix), c
				continue
			} else if counted != nil && rng.IntN(3) == 0 {
				c, text, counted = counted, counted.String(), nil
			}
			due := false
			if c.GetPut() != nil || c.GetTxn() != nil {
				due = passesOnACopy(t, f, c, quotas, &swaps)
			}
			outcome := f.run(c)
			if err := outcome.Results[0].Err; errors.Is(err, quota.ErrExceeded) != due {
				t.Fatalf("seed %d: %s gives %v under %+v", seed, text, err, quotas)
			} else if due {
				refusals++
			}
			if restless.run(c).Digest != outcome.Digest {
				t.Fatalf("seed %d: the digests differ after %s", seed, text)
			}
			if must(restless.Collect()); rng.IntN(25) == 0 {
				restless.restart()
			}
			for _, q := range f.keys.Quotas().All() {
				f.uses(q.Prefix, storedUsage(f, q.Prefix))
				restless.uses(q.Prefix, q.Used)
			}
		}
		if f.hash() != restless.hash() {
			t.Fatalf("seed %d: the hashes differ", seed)
		}
	}
	if refusals < 100 || swaps == 0 {
		t.Errorf("only %d refusals, and %d txns whose deletions made room", refusals, swaps)
	}
}

func passesOnACopy(t *testing.T, f *fixture, c *command.Command, quotas []quota.Quota, swaps *int) (passes bool) {
	free := newFixture(t, Options{}, func(b *Builder) {
		f.view(func(v *View) {
			b.Revision, b.Compacted = v.Revision(), v.Compacted()
			check(t, v.Records(func(r kv.Record) error { return b.AddRecord(r.KV, r.Revision, r.Sub, r.Tombstone) }))
		})
	})
	free.run(c)
	for _, q := range quotas {
		var added, created int64
		free.view(func(v *View) {
			check(t, v.Records(func(r kv.Record) error {
				if r.Revision > f.keys.Revision() && !r.Tombstone && bytes.HasPrefix(r.KV.Key, []byte(q.Prefix)) {
					if added += int64(len(r.KV.Key) + len(r.KV.Value)); r.KV.Version == 1 {
						created++
					}
				}
				return nil
			}))
		})
		keys := storedUsage(free, q.Prefix).Keys
		tooMany := q.Keys > 0 && keys > max(q.Keys, q.Used.Keys)
		if q.Keys > 0 && created > 0 && q.Used.Keys+created > q.Keys && !tooMany {
			*swaps++
		}
		passes = passes || tooMany || q.Bytes > 0 && added > 0 && q.Used.Bytes+added > q.Bytes
	}
	return passes
}
