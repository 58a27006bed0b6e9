package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

// stampsPerCall is within the member's limit.
const stampsPerCall = 500

// A stampRecord is when a change was made and by whom, in --json.
type stampRecord struct {
	Time    time.Time `json:"time,omitzero"`
	User    string    `json:"user,omitempty"`
	Expired bool      `json:"expired,omitempty"`
}

func newStampRecord(s *timelinepb.Stamp) stampRecord {
	r := stampRecord{User: s.GetUser(), Expired: s.GetExpired()}
	if s.GetTimeMs() != 0 {
		r.Time = time.UnixMilli(s.TimeMs).UTC()
	}
	return r
}

// when and who are for a column, and are "-" for what is not known.
func (r stampRecord) when() string {
	if r.Time.IsZero() {
		return "-"
	}
	return formatMillis(r.Time.UnixMilli())
}

func (r stampRecord) who() string {
	if r.Expired {
		return "(lease expired)"
	}
	return cmp.Or(escape(r.User), "-")
}

// phrase follows what was done, and is empty if nothing is known.
func (r stampRecord) phrase() (text string) {
	if !r.Time.IsZero() {
		text = " at " + r.when()
	}
	if r.Expired {
		return text + ", as its lease expired"
	}
	if r.User != "" {
		text += " by " + r.who()
	}
	return text
}

// A stamper finds the stamps of events. They are an extra, so it does without those that it cannot get.
type stamper struct {
	conn *connection
	// none is set once the server has turned out to be etcd, or an older Quoin.
	none bool
}

// of returns the stamps by revision.
func (s *stamper) of(ctx context.Context, events []*clientv3.Event) map[int64]stampRecord {
	var changes []*timelinepb.Change
	for i, e := range events {
		if i == 0 || e.Kv.ModRevision != events[i-1].Kv.ModRevision {
			changes = append(changes, &timelinepb.Change{Key: e.Kv.Key, Revision: e.Kv.ModRevision})
		}
	}
	stamps := map[int64]stampRecord{}
	for part := range slices.Chunk(changes, stampsPerCall) {
		if s.none {
			break
		}
		reply, err := timelinepb.NewTimelineClient(s.conn).Stamps(ctx, &timelinepb.StampsRequest{Changes: part})
		if s.none = status.Code(err) == codes.Unimplemented; err != nil {
			break
		}
		for i, stamp := range reply.Stamps {
			stamps[part[i].Revision] = newStampRecord(stamp)
		}
	}
	return stamps
}
