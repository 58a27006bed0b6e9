package rpc

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/api/access"
	"github.com/quoinkv/quoin/internal/api/consolepb"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/inspect/charts"
	"github.com/quoinkv/quoin/internal/inspect/objects"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
	"github.com/quoinkv/quoin/internal/transfer/timeline"
)

// consoleService has the calls that only read. Those that write are in consoleedit.go.
type consoleService struct {
	consolepb.UnimplementedConsoleServer
	past            timelineService
	kv              recipeClient
	auditor         *access.Auditor
	describe        objects.Describer
	charts          *charts.Recorder
	edits           *flow.Gate
	backupURL       string
	maxRequestBytes int
}

func (s consoleService) Limits(context.Context, *consolepb.LimitsRequest) (*consolepb.LimitsResponse, error) {
	return &consolepb.LimitsResponse{MaxRequestBytes: int64(s.maxRequestBytes)}, nil
}

func (s consoleService) Charts(ctx context.Context, r *consolepb.ChartsRequest) (*consolepb.ChartsResponse, error) {
	reply := &consolepb.ChartsResponse{IntervalMs: charts.Interval.Milliseconds(), NowMs: time.Now().UnixMilli()}
	for _, p := range s.charts.All(ctx, r.AfterMs) {
		reply.Points = append(reply.Points, &consolepb.ChartsResponse_Point{
			TimeMs: p.EndMs, ReadsPerSecond: p.Reads, WritesPerSecond: p.Writes,
			ReadMs: 1000 * p.ReadSeconds / cmp.Or(p.Reads, 1), WriteMs: 1000 * p.WriteSeconds / cmp.Or(p.Writes, 1),
			SizeBytes: p.SizeBytes, DiskBytes: p.DiskBytes, Members: p.Members, HadLeader: p.HadLeader,
		})
	}
	return reply, nil
}

func (s consoleService) Access(ctx context.Context, r *consolepb.AccessRequest) (*consolepb.AccessResponse, error) {
	view, err := s.past.latestView(ctx)
	if err != nil {
		return nil, err
	}
	auth := view.Auth()
	view.Release()
	reply := &consolepb.AccessResponse{AuthEnabled: auth.Enabled()}
	for _, name := range auth.UserNames() {
		user, _ := auth.User(name)
		if readers, writers := auth.RolesFor(user, r.Key); len(readers)+len(writers) > 0 {
			reply.Users = append(reply.Users, &consolepb.AccessResponse_User{Name: name, ReadBy: readers, WriteBy: writers})
		}
	}
	return reply, nil
}

// Backups needs no quorum, since that is when it is wanted.
func (s consoleService) Backups(ctx context.Context, _ *consolepb.BackupsRequest) (*consolepb.BackupsResponse, error) {
	if s.past.backups.Target == nil {
		return &consolepb.BackupsResponse{}, nil
	}
	turn, err := callOf(ctx).Flow.Acquire(ctx, s.past.turns, 1)
	if err != nil {
		return nil, err
	}
	defer turn.Release()
	location, err := s.past.backups.List(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", timeline.ErrBackups, err)
	}
	own := location.Own(flow.Peek(s.past.member, s.past.self))
	reply := &consolepb.BackupsResponse{Location: strings.ToValidUTF8(target.Redact(s.backupURL), "?")}
	for _, h := range location {
		history := &consolepb.BackupsResponse_History{Id: fmt.Sprintf("%x", h.ID), Began: strings.ToLower(h.Cause().String()), Own: h == own}
		for _, r := range h.Reaches() {
			history.Backups = append(history.Backups, &consolepb.BackupsResponse_Backup{
				Name: r.From.Name, Kind: backup.KindName(r.From.Kind), TimeMs: r.From.Time.UnixMilli(), Revision: r.From.Revision, Bytes: r.From.Size,
				UntilTimeMs: r.Until.Time.UnixMilli(), UntilRevision: r.Until.Revision, Gap: r.Gap,
			})
		}
		reply.Histories = append(reply.Histories, history)
	}
	return reply, nil
}

func (s consoleService) Describe(ctx context.Context, r *consolepb.DescribeRequest) (*consolepb.DescribeResponse, error) {
	reply, span := &consolepb.DescribeResponse{}, keyset.Span{Key: r.Key}
	return reply, s.past.stream(ctx, span, func(view *state.View, t *timeline.Timeline, _ *timelineStream) error {
		var values [2][]byte
		for i, revision := range []int64{cmp.Or(r.Revision, view.Revision()), r.CompareRevision} {
			if revision == 0 {
				break
			}
			for kv, err := range t.Keys(ctx, span, revision) {
				if values[i] = kv.GetValue(); err != nil {
					return err
				}
			}
		}
		d := s.describe(r.Key, values[0], values[1], r.ShowSecrets)
		valid := func(text string) string { return strings.ToValidUTF8(text, "\ufffd") }
		reply.Yaml, reply.Masked = valid(d.YAML), d.Masked
		for _, f := range d.Fields {
			reply.Fields = append(reply.Fields, &consolepb.DescribeResponse_Field{Path: valid(f.Path), From: valid(f.From), To: valid(f.To)})
		}
		return nil
	})
}

func (s consoleService) Export(r *consolepb.ExportRequest, stream consolepb.Console_ExportServer) error {
	ctx := stream.Context()
	return s.past.stream(ctx, keyset.PrefixSpan(r.Prefix), func(view *state.View, t *timeline.Timeline, out *timelineStream) error {
		revision := cmp.Or(r.Revision, view.Revision())
		parts := bufio.NewWriterSize(wire.Chunker{Size: timelinePartBytes, Send: func(data []byte) error {
			return out.send(&consolepb.ExportResponse{Data: data})
		}}, timelinePartBytes)
		keys, err := keyset.Export(parts, keyset.NotEmpty(t.Keys(ctx, out.span, revision), "the cluster", r.Prefix), revision)
		if err == nil {
			err = parts.Flush()
		}
		if err != nil {
			return err
		}
		return out.send(&consolepb.ExportResponse{Last: true, Keys: keys})
	})
}
