package state

import (
	"fmt"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/internal/state/command"
)

// claim is the txn of Kubernetes' compactor.
func claim(version int, value string) string {
	return fmt.Sprintf(`txn {compare {key: "compact_rev_key" target: VERSION version: %d}
		success {request_put {key: "compact_rev_key" value: %q}} failure {request_range {key: "compact_rev_key"}}}`, version, value)
}

func overQuota(t *testing.T, level command.Level) *fixture {
	f := newFixture(t, Options{}, func(b *Builder) { b.Level = level })
	f.quota = 1000
	put := fmt.Sprintf(`put {key: "a" value: %q}`, strings.Repeat("v", 99))
	for range 10 {
		f.do(put)
	}
	f.refuse(ErrNoSpace, put)
	return f
}

func TestKubernetesCompactsItsWayOutOfNoSpace(t *testing.T) {
	f := overQuota(t, command.HistoryLevel)
	f.do(claim(0, "0"), claim(0, "0"), claim(1, "12"))
	if f.keys.Revision() != 13 || f.keys.Compacted() > 0 || len(f.cluster.Alarms()) != 1 {
		t.Fatalf("at revision %d, compacted to %d, with the alarms %v", f.keys.Revision(), f.keys.Compacted(), f.cluster.Alarms())
	}
	for _, other := range []string{
		claim(2, strings.Repeat("9", 21)),
		`txn {success {request_put {key: "compact_rev_key2"}}}`,
		`txn {success {request_put {key: "compact_rev_key" ignore_value: true}}}`,
		`txn {success {request_put {key: "compact_rev_key"}} success {request_put {key: "b"}}}`,
		`txn {success {request_put {key: "compact_rev_key"}} failure {request_txn {success {request_put {key: "b"}}}}}`,
	} {
		f.refuse(ErrNoSpace, other)
	}
	f.do(`compact {revision: 12}`, `put {key: "b"}`)
}

func TestTheCompactorsWriteIsBounded(t *testing.T) {
	f := overQuota(t, command.HistoryLevel)
	for range maxCompactorWrites / 2 {
		f.do(claim(0, "1"), `delete_range {key: "compact_rev_key"}`)
	}
	f.refuse(ErrNoSpace, claim(0, "1"))
	f.restart()
	f.refuse(ErrNoSpace, claim(0, "1"))
	f.do(`compact {revision: 13}`, claim(0, "1"))
}

// A released member refuses the write, and must reach the same state.
func TestTheCompactorsWriteNeedsItsLevel(t *testing.T) {
	overQuota(t, command.HistoryLevel-1).refuse(ErrNoSpace, claim(0, "0"))
}
