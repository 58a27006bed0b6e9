// Package etcdfile reads the files of etcd 3.4 to 3.7 (snapshots, databases, write-ahead logs and whole data
// directories). It writes snapshots that etcd restores, and the files of a member whose cluster is at level 0.
//
// It never changes a file that it reads. Any input, however damaged, gives a result or an error, in time and memory
// that the file's size bounds.
package etcdfile

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/bolt"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// StorageVersion is the version of etcd's schema that snapshots are written in. etcd 3.6 refuses a later one, 3.7
// raises it at its first start, and 3.4 and 3.5 do not look.
const StorageVersion = "3.6.0"

const newestMinor = int(cluster.NewestSeries)

const (
	keyBucket     = "key"
	metaBucket    = "meta"
	leaseBucket   = "lease"
	alarmBucket   = "alarm"
	authBucket    = "auth"
	usersBucket   = "authUsers"
	rolesBucket   = "authRoles"
	clusterBucket = "cluster"
	membersBucket = "members"
	removedBucket = "members_removed"

	indexKey          = "consistent_index"
	termKey           = "term"
	confStateKey      = "confState"
	finishedKey       = "finishedCompactRev"
	scheduledKey      = "scheduledCompactRev"
	storageVersionKey = "storageVersion"
	authEnabledKey    = "authEnabled"
	authRevisionKey   = "authRevision"
	clusterVersionKey = "clusterVersion"
)

var be = binary.BigEndian

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", bolt.ErrDamaged, fmt.Sprintf(format, args...))
}

// A revision key is the revision (8 bytes), '_', the sub-revision (8 bytes) and, for a deletion, 't'.
const revisionKeySize = 17

func appendRevisionKey(b []byte, r image.Record) []byte {
	b = append(be.AppendUint64(b, uint64(r.Revision)), '_')
	b = be.AppendUint64(b, uint64(r.Sub))
	if r.Deleted {
		b = append(b, 't')
	}
	return b
}

func parseRevisionKey(b []byte) (image.Record, error) {
	deleted := len(b) == revisionKeySize+1 && b[revisionKeySize] == 't'
	if len(b) != revisionKeySize && !deleted || b[8] != '_' || b[0] >= 0x80 || b[9] >= 0x80 {
		return image.Record{}, damaged("%.40x is not a revision", b)
	}
	return image.Record{Revision: int64(be.Uint64(b)), Sub: int64(be.Uint64(b[9:])), Deleted: deleted}, nil
}

// message is a protobuf message of etcd's server, whose generated types the product does not import. All of them
// are flat, with at most three fields that matter here.
type message struct {
	numbers [4]uint64
	bytes   [4][]byte // nil when absent
}

func parseMessage(b []byte) (message, error) {
	var m message
	for len(b) > 0 {
		field, kind, n := protowire.ConsumeTag(b)
		if n < 0 {
			return m, errors.New("malformed protobuf")
		}
		b = b[n:]
		switch wanted := int(field) < len(m.numbers); {
		case wanted && kind == protowire.VarintType:
			m.numbers[field], n = protowire.ConsumeVarint(b)
		case wanted && kind == protowire.BytesType:
			m.bytes[field], n = protowire.ConsumeBytes(b)
		default:
			n = protowire.ConsumeFieldValue(field, kind, b)
		}
		if n < 0 {
			return m, errors.New("malformed protobuf")
		}
		b = b[n:]
	}
	return m, nil
}

// etcd keeps a lease's time left in whole seconds. Rounding up never ends a lease early.
func appendLease(b []byte, l image.Lease) []byte {
	for i, v := range []int64{l.ID, l.TTL, (l.RemainingMs + 999) / 1000} {
		if v != 0 {
			b = protowire.AppendVarint(protowire.AppendTag(b, protowire.Number(i+1), protowire.VarintType), uint64(v))
		}
	}
	return b
}

// maxLeaseTTL is etcd's limit, in seconds.
const maxLeaseTTL = 9_000_000_000

func parseLease(key, value []byte) (image.Lease, error) {
	m, err := parseMessage(value)
	id, ttl, remaining := m.numbers[1], m.numbers[2], m.numbers[3]
	if err != nil || len(key) != 8 || be.Uint64(key) != id || id == 0 || ttl > maxLeaseTTL || remaining > maxLeaseTTL {
		return image.Lease{}, damaged("lease %.8x cannot be read", key)
	}
	return image.Lease{ID: int64(id), TTL: int64(ttl), RemainingMs: int64(remaining) * 1000}, nil
}
