package etcdfile

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/bolt"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// A snapshot is a database followed by its SHA-256. A database is whole sectors, which is how the two are told apart.
const (
	TrailerSize = sha256.Size
	sectorSize  = 512
)

// ErrNoHash means that a file is a bare database, or a snapshot that lacks its end.
var ErrNoHash = errors.New("it does not end in a hash")

// HeadSize is how many of a file's first bytes Recognize needs.
const HeadSize = bolt.HeadSize

// Recognize reports whether head could be the start of a snapshot or a database.
func Recognize(head []byte) bool { return bolt.Recognize(head) }

// VerifySnapshot reads a snapshot of the given size, and checks it against its trailer.
func VerifySnapshot(file io.Reader, size int64) error {
	if size%sectorSize != TrailerSize {
		return ErrNoHash
	}
	h := sha256.New()
	if _, err := io.CopyN(h, file, size-TrailerSize); err != nil {
		return err
	}
	trailer := make([]byte, TrailerSize)
	if _, err := io.ReadFull(file, trailer); err != nil {
		return err
	}
	if !bytes.Equal(trailer, h.Sum(nil)) {
		return errors.New("it does not match its hash, so it is damaged")
	}
	return nil
}

// Snapshot is an etcd snapshot that is ready to be written.
type Snapshot struct {
	source image.Source
	// place is nil unless it is for a member of a running cluster.
	place  *state.Place
	layout bolt.Layout
}

// NewSnapshot reads source once, to learn the snapshot's size. Write reads it again.
func NewSnapshot(ctx context.Context, source image.Source) (*Snapshot, error) {
	return (&Snapshot{source: source}).measure(ctx)
}

// NewDatabase is NewSnapshot for the database that an etcd member would have in the place of a view at level 0.
func NewDatabase(ctx context.Context, view *state.View) (*Snapshot, error) {
	return (&Snapshot{source: image.OfView(view), place: new(view.Place())}).measure(ctx)
}

func (s *Snapshot) measure(ctx context.Context) (_ *Snapshot, err error) {
	if s.layout, err = bolt.Measure(func(w *bolt.Writer) error { return s.writeBuckets(ctx, w) }); err != nil {
		return nil, err
	}
	return s, nil
}

// Size returns the size of the database, without the trailer.
func (s *Snapshot) Size() int64 { return s.layout.Size() }

// Write writes the database to out, and returns the trailer that must follow it.
func (s *Snapshot) Write(ctx context.Context, out io.Writer) (trailer []byte, err error) {
	h := sha256.New()
	err = bolt.Write(io.MultiWriter(h, out), s.layout, func(w *bolt.Writer) error { return s.writeBuckets(ctx, w) })
	if err != nil {
		return nil, err
	}
	return h.Sum(nil), nil
}

type row struct{ key, value []byte }

func (s *Snapshot) writeBuckets(ctx context.Context, w *bolt.Writer) error {
	var summary image.Summary
	err := w.Bucket(keyBucket, func(put bolt.Put) (err error) {
		var key, value []byte
		summary, err = s.source.Read(ctx, func(r image.Record) (err error) {
			key = appendRevisionKey(key[:0], r)
			if value, err = (proto.MarshalOptions{}).MarshalAppend(value[:0], r.Stored()); err != nil {
				return err
			}
			return put(key, value)
		})
		return err
	})
	if err != nil {
		return err
	}
	tables, err := smallBuckets(summary)
	if err != nil {
		return err
	}
	if s.place == nil { // a restore replaces the members and the Raft index
		tables.add(metaBucket, []byte(storageVersionKey), []byte(StorageVersion))
	} else if err := tables.addPlace(*s.place); err != nil {
		return err
	}
	for _, name := range []string{
		metaBucket, leaseBucket, authBucket, usersBucket, rolesBucket, alarmBucket, clusterBucket, membersBucket, removedBucket,
	} {
		rows := tables[name]
		slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(string(a.key), string(b.key)) })
		err := w.Bucket(name, func(put bolt.Put) error {
			for _, r := range rows {
				if err := put(r.key, r.value); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

type buckets map[string][]row

func (b buckets) add(bucket string, key, value []byte) {
	b[bucket] = append(b[bucket], row{key, value})
}

func smallBuckets(s image.Summary) (buckets, error) {
	tables := buckets{}
	add := tables.add
	if s.Compacted != image.NeverCompacted {
		mark := appendRevisionKey(nil, image.Record{Revision: s.Compacted})
		add(metaBucket, []byte(finishedKey), mark)
		add(metaBucket, []byte(scheduledKey), mark)
	}
	for _, l := range s.Leases {
		add(leaseBucket, be.AppendUint64(nil, uint64(l.ID)), appendLease(nil, l))
	}
	enabled := []byte{0}
	if s.Auth.Enabled {
		enabled[0] = 1
	}
	add(authBucket, []byte(authEnabledKey), enabled)
	add(authBucket, []byte(authRevisionKey), be.AppendUint64(nil, s.Auth.Revision))
	for _, u := range s.Auth.Users {
		value, err := proto.Marshal(u)
		if err != nil {
			return nil, err
		}
		add(usersBucket, u.Name, value)
	}
	for _, r := range s.Auth.Roles {
		value, err := proto.Marshal(r)
		if err != nil {
			return nil, err
		}
		add(rolesBucket, r.Name, value)
	}
	return tables, nil
}
