package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

// A moment is a flag that names a point in the past: a revision, a time, or how long ago. Unset, it is the present.
type moment struct {
	// only is "revision" or "time" for a flag that takes nothing else.
	only string
	text string

	revision int64
	time     time.Time
	ago      time.Duration
}

func (m *moment) String() string { return m.text }
func (m *moment) Type() string   { return cmp.Or(m.only, "when") }
func (m *moment) isSet() bool    { return m.text != "" }

func (m *moment) Set(text string) (err error) {
	*m = moment{only: m.only, text: strings.TrimSpace(text)}
	revision, notNumber := strconv.ParseInt(m.text, 10, 64)
	switch {
	case m.only == "revision" && (notNumber != nil || revision < 1):
		return errors.New("give a revision, from 1 on")
	case m.only != "time" && notNumber == nil && revision > 0:
		m.revision = revision
		return nil
	}
	// There is nothing to read in the future, so 10m and -10m are the same.
	if m.ago, err = time.ParseDuration(strings.TrimPrefix(strings.TrimSuffix(m.text, " ago"), "-")); err == nil && m.ago > 0 && m.text[0] != '+' {
		return nil
	}
	if m.time, err = time.Parse(time.RFC3339, strings.ToUpper(strings.Replace(m.text, " ", "T", 1))); err == nil && m.time.Unix() > 0 {
		m.ago = 0
		return nil
	}
	const forms = "give how long ago, such as -10m or -36h, or a time with its zone, such as 2030-01-31T09:14:00Z"
	if m.only == "time" {
		return errors.New(forms)
	}
	return errors.New(forms + ", or a revision")
}

func (m *moment) request() *timelinepb.Moment {
	switch {
	case m.revision != 0:
		return &timelinepb.Moment{At: &timelinepb.Moment_Revision{Revision: m.revision}}
	case m.ago != 0:
		return &timelinepb.Moment{At: &timelinepb.Moment_AgoMs{AgoMs: m.ago.Milliseconds()}}
	case m.isSet():
		return &timelinepb.Moment{At: &timelinepb.Moment_TimeMs{TimeMs: m.time.UnixMilli()}}
	}
	return &timelinepb.Moment{}
}

// point is the moment in a backup location, where there is no clock but this machine's.
func (m *moment) point() backup.Point {
	if m.ago != 0 {
		return backup.Point{Time: time.Now().Add(-m.ago)}
	}
	return backup.Point{Revision: m.revision, Time: m.time}
}

// cluster is the connection, for calls that may be sent again while a leader is elected.
func (c *connection) cluster(ctx context.Context) (keyset.Cluster, error) {
	_, err := c.dial(ctx)
	return keyset.Cluster{Conn: c, Patience: 3 * c.commandTimeout}, err
}

// locate asks the cluster. It has no timeout of its own, since the member may have to list its backups.
func (c *connection) locate(ctx context.Context, m *moment) (point *timelinepb.Point, err error) {
	err = c.whereKnown(ctx, func(one *connection) error {
		client, err := one.dial(ctx)
		if err == nil {
			point, err = timelinepb.NewTimelineClient(client.ActiveConnection()).Locate(ctx, m.request())
		}
		return err
	})
	return point, err
}

// revisionAt needs Quoin only for a time. It returns zero for the present.
func (c *connection) revisionAt(ctx context.Context, m *moment) (int64, error) {
	if !m.isSet() || m.revision != 0 {
		return m.revision, nil
	}
	point, err := c.locate(ctx, m)
	return point.GetRevision(), err
}

// formatMillis writes a time that can be given back to any flag that takes one.
func formatMillis(ms int64) string {
	return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z")
}

func describePoint(p *timelinepb.Point) string {
	if p.WrittenMs == 0 {
		return fmt.Sprintf("revision %d", p.Revision)
	}
	return fmt.Sprintf("revision %d (written at %s)", p.Revision, formatMillis(p.WrittenMs))
}
