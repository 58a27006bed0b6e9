// Package imagetest holds store contents in memory, for the tests of the formats.
package imagetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/quoinkv/quoin/internal/transfer/image"
)

// Image is an image.Source in memory.
type Image struct {
	image.Summary
	Records []image.Record
}

// Read implements image.Source.
func (m Image) Read(_ context.Context, fn func(image.Record) error) (image.Summary, error) {
	for _, r := range m.Records {
		if err := fn(r); err != nil {
			return image.Summary{}, err
		}
	}
	return m.Summary, nil
}

// Load reads all of a source.
func Load(source image.Source) (m Image, err error) {
	m.Summary, err = source.Read(context.Background(), func(r image.Record) error {
		r.KV = r.Stored()
		m.Records = append(m.Records, r)
		return nil
	})
	return m, err
}

// Equal fails the test unless both sources can be read, and hold the same.
func Equal(t testing.TB, want, got image.Source) {
	t.Helper()
	w, err := Load(want)
	if err != nil {
		t.Fatal(err)
	}
	g, err := Load(got)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(w, g, protocmp.Transform(), cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("the contents differ (-want +got):\n%s", diff)
	}
}

// Generate returns a history of puts and deletes of binary keys, with leases and auth. It is the same in every release.
func Generate(revisions, maxValueSize int) Image {
	rng := rand.NewPCG(1, 2)
	below := func(n int) int { return int(rng.Uint64() % uint64(n)) }
	m := Image{Summary: image.Summary{
		Revision: int64(revisions) + 1, Compacted: image.NeverCompacted,
		Leases: []image.Lease{{ID: 7, TTL: 600}, {ID: 1 << 62, TTL: 900, RemainingMs: 42_000}},
		Auth: image.Auth{
			Enabled: true, Revision: 9,
			Users: []*authpb.User{
				{Name: []byte("app"), Roles: []string{"reader"}, Options: &authpb.UserAddOptions{NoPassword: true}},
				{Name: []byte("root"), Password: []byte("hash"), Roles: []string{"root"}, Options: &authpb.UserAddOptions{}},
			},
			Roles: []*authpb.Role{{Name: []byte("reader"), KeyPermission: []*authpb.Permission{{Key: []byte("k"), RangeEnd: []byte("l")}}}},
		},
	}}
	live := map[string]*mvccpb.KeyValue{}
	for revision := int64(2); revision <= m.Revision; revision++ {
		for sub := range 1 + below(2) {
			key := fmt.Sprintf("k\x00\xff%d-%d", sub, below(20))
			r := image.Record{Revision: revision, Sub: int64(sub), KV: &mvccpb.KeyValue{Key: []byte(key)}}
			prev := live[key]
			if r.Deleted = prev != nil && below(4) == 0; r.Deleted {
				delete(live, key)
			} else {
				r.KV.ModRevision, r.KV.CreateRevision, r.KV.Version = revision, revision, prev.GetVersion()+1
				if prev != nil {
					r.KV.CreateRevision = prev.CreateRevision
				}
				for range below(maxValueSize) {
					r.KV.Value = append(r.KV.Value, byte(below(256)))
				}
				r.KV.Lease = []int64{0, 0, 7}[below(3)]
				live[key] = r.KV
			}
			m.Records = append(m.Records, r)
		}
	}
	return m
}

// Distinct returns one put each of keys whose names are random, so that no index can hold them in less than their length.
func Distinct(keys int, length func(n int) int) Image {
	random := rand.NewChaCha8([32]byte{})
	m := Image{Summary: image.Summary{Revision: int64(keys) + 1, Compacted: image.NeverCompacted, Auth: image.Auth{Revision: 1}}}
	for n := range keys {
		revision := int64(n) + 2
		kv := &mvccpb.KeyValue{Key: make([]byte, length(n)), CreateRevision: revision, ModRevision: revision, Version: 1}
		_, _ = random.Read(kv.Key) // never fails
		m.Records = append(m.Records, image.Record{Revision: revision, KV: kv})
	}
	return m
}
