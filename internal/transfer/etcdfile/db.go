package etcdfile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/transfer/etcdfile/bolt"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// DB is etcd's database: a member's snap/db, or the body of a snapshot. It is an image.Source.
type DB struct {
	// Version is that of the etcd that wrote the file, such as "3.5.0", or empty if the file does not say.
	Version string
	// Index is the last Raft entry that the file is known to include. Its Term is zero before 3.5.
	Index, Term uint64

	file      *bolt.Reader
	size      int64
	compacted int64
	// minor is Version's. That is the cluster's if the file has it, because an older etcd that is given a newer
	// file leaves its storageVersion as it was.
	minor          int
	storageVersion string
}

// OpenDB opens a database of the given size.
func OpenDB(file io.ReaderAt, size int64) (*DB, error) {
	r, err := bolt.Open(file, size)
	if err != nil {
		return nil, err
	}
	if !r.Has(keyBucket) || !r.Has(metaBucket) {
		return nil, errors.New("it is a bbolt file, but not one of etcd's")
	}
	db := &DB{file: r, size: size, compacted: image.NeverCompacted}
	err = r.Scan(clusterBucket, func(key, value []byte) error {
		if string(key) == clusterVersionKey {
			db.Version = string(value)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := r.Scan(metaBucket, db.readMeta); err != nil {
		return nil, err
	}
	for _, version := range []string{db.storageVersion, db.Version} {
		var major, patch int
		if version == "" {
			continue
		}
		if _, err := fmt.Sscanf(version, "%d.%d.%d", &major, &db.minor, &patch); err != nil || major != 3 || db.minor > newestMinor {
			return nil, fmt.Errorf("it is from etcd %.20q, and this Quoin reads 3.4 to 3.%d", version, newestMinor)
		}
		db.Version = fmt.Sprintf("%d.%d.%d", major, db.minor, patch)
	}
	return db, nil
}

func (db *DB) readMeta(key, value []byte) error {
	switch string(key) {
	case indexKey:
		if len(value) != 8 {
			return damaged("its Raft index cannot be read")
		}
		db.Index = be.Uint64(value)
	case termKey:
		if len(value) != 8 {
			return damaged("its Raft term cannot be read")
		}
		db.Term = be.Uint64(value)
	case finishedKey, scheduledKey:
		// A compaction counts from when it is scheduled: etcd finishes it at its next start.
		mark, err := parseRevisionKey(value)
		if err != nil {
			return err
		}
		db.compacted = max(db.compacted, mark.Revision)
	case storageVersionKey:
		db.storageVersion = string(value)
	}
	return nil
}

// Read implements image.Source.
func (db *DB) Read(ctx context.Context, fn func(image.Record) error) (image.Summary, error) {
	s := image.Summary{Revision: max(1, db.compacted), Compacted: db.compacted}
	var prev image.Record
	err := db.file.Scan(keyBucket, func(key, value []byte) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		r, err := parseRevisionKey(key)
		if err != nil {
			return err
		}
		if r.Revision < 1 || !r.Follows(prev) {
			return damaged("revision %d is out of order", r.Revision)
		}
		prev, s.Revision = r, max(s.Revision, r.Revision)
		if len(value) == 0 && !r.Deleted {
			return nil // etcdutl's --bump-revision leaves such a record, which changes no key
		}
		r.KV = &mvccpb.KeyValue{}
		if err := proto.Unmarshal(value, r.KV); err != nil || !validRecord(r) {
			return damaged("the record of revision %d cannot be read", r.Revision)
		}
		return fn(r)
	})
	if err != nil {
		return image.Summary{}, err
	}
	err = db.file.Scan(leaseBucket, func(key, value []byte) error {
		l, err := parseLease(key, value)
		s.Leases = append(s.Leases, l)
		return err
	})
	if err != nil {
		return image.Summary{}, err
	}
	s.Auth, err = db.readAuth()
	return s, err
}

// minRowBytes is what a record takes in a database beside its key: bbolt's element, the revision, and a field's tag and length.
const minRowBytes = 16 + 17 + 2

// IndexBound returns the most index that a database of this size can need.
func IndexBound(size, leases int64) int64 {
	// It is all short rows, or all names, or something between the two.
	return max(image.IndexBound(size/minRowBytes+1, 0, leases), image.IndexBound(1, size, leases))
}

// IndexBound implements image.Bounded.
func (db *DB) IndexBound(context.Context) (int64, error) {
	var leases int64
	err := db.file.Scan(leaseBucket, func(_, _ []byte) error {
		leases++
		return nil
	})
	return IndexBound(db.size, leases), err
}

func validRecord(r image.Record) bool {
	kv := r.KV
	if len(kv.Key) == 0 || len(kv.ProtoReflect().GetUnknown()) > 0 {
		return false
	}
	return r.Deleted || kv.ModRevision == r.Revision && kv.Version > 0 && kv.CreateRevision > 0 && kv.CreateRevision <= r.Revision
}

func (db *DB) readAuth() (image.Auth, error) {
	a := image.Auth{Revision: 1}
	err := db.file.Scan(authBucket, func(key, value []byte) error {
		switch name := string(key); {
		case name == authEnabledKey && len(value) == 1 && value[0] <= 1:
			a.Enabled = value[0] == 1
		case name == authRevisionKey && len(value) == 8:
			a.Revision = max(1, be.Uint64(value))
		default:
			// To pass over a damaged row here would be to turn auth off.
			return damaged("auth setting %.40q cannot be read", key)
		}
		return nil
	})
	if err != nil {
		return a, err
	}
	err = db.file.Scan(usersBucket, func(name, value []byte) error {
		u := &authpb.User{}
		if proto.Unmarshal(value, u) != nil || !bytes.Equal(u.Name, name) {
			return damaged("user %.40q cannot be read", name)
		}
		a.Users = append(a.Users, u)
		return nil
	})
	if err != nil {
		return a, err
	}
	err = db.file.Scan(rolesBucket, func(name, value []byte) error {
		r := &authpb.Role{}
		if proto.Unmarshal(value, r) != nil || !bytes.Equal(r.Name, name) {
			return damaged("role %.40q cannot be read", name)
		}
		a.Roles = append(a.Roles, r)
		return nil
	})
	return a, err
}

// Alarms returns the alarms that are up.
func (db *DB) Alarms() ([]*pb.AlarmMember, error) {
	var alarms []*pb.AlarmMember
	err := db.file.Scan(alarmBucket, func(key, _ []byte) error {
		a := &pb.AlarmMember{}
		if proto.Unmarshal(key, a) != nil {
			return damaged("an alarm cannot be read")
		}
		alarms = append(alarms, a)
		return nil
	})
	return alarms, err
}
