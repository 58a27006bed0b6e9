package advice

import (
	"cmp"
	"fmt"
	"time"

	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

const (
	slowFsyncSeconds = 0.1
	// With fewer, the 99th percentile is a single slow one.
	fewestFsyncs = 100
	// Twice the room that a member keeps in reserve.
	lowDiskBytes      = 1 << 30
	nearLimitPercent  = 80
	longHistory       = 10000 // revisions
	missedBackupLimit = 2     // intervals
)

func slowFsync(_ *survey, m *pb.Member) *pb.Finding {
	recent := m.Facts.Recent
	if recent.GetFsyncs() < fewestFsyncs || recent.GetFsyncP99Seconds() <= 2*slowFsyncSeconds {
		return nil
	}
	// The buckets double, so all that is sure is half the bound.
	return &pb.Finding{
		Severity: warning,
		Summary:  fmt.Sprintf("%s has a slow disk: one fsync in a hundred takes over %.0f ms", Name(m), recent.FsyncP99Seconds*1000/2),
		Cause:    "Every write waits for an fsync on a quorum. The disk is slow, throttled or shared with a busy program.",
		Remedy:   "Move the member to an SSD of its own, or give a new member's log one with `--wal-dir`.",
	}
}

func noFsync(_ *survey, m *pb.Member) *pb.Finding {
	if !m.Facts.UnsafeNoFsync {
		return nil
	}
	return &pb.Finding{
		Severity: warning,
		Summary:  Name(m) + " never syncs its disk",
		Cause:    "It runs with --unsafe-no-fsync, so a power cut loses acknowledged writes.",
		Remedy:   "Restart it without `--unsafe-no-fsync`, unless the data is disposable.",
	}
}

func shortOfRoom(s *survey, m *pb.Member) *pb.Finding {
	if m.Facts.Short == "" {
		return nil
	}
	return &pb.Finding{
		Severity: critical,
		Summary:  Name(m) + " is short of room, so it applies nothing and serves no client",
		Cause:    "It says: " + m.Facts.Short + ".",
		Remedy:   "Give it that room. " + s.shrinkRemedy() + " It then catches up by itself.",
	}
}

func logDamaged(_ *survey, m *pb.Member) *pb.Finding {
	cause := "It says: " + cmp.Or(m.Facts.LogDamage, "some of its files are gone") + "."
	switch {
	case m.Facts.LostEntries > 0:
		return &pb.Finding{
			Severity: critical, Cause: cause,
			Summary: fmt.Sprintf("The Raft log of %s has lost %d entries, and it helps to elect no member that lacks them", Name(m), m.Facts.LostEntries),
			Remedy:  "Start all the other members, and it fetches them by itself. Change no member's data meanwhile.",
		}
	case m.Facts.LogDamage != "":
		return &pb.Finding{
			Severity: warning, Cause: cause,
			Summary: "The Raft log of " + Name(m) + " was damaged, and is whole again",
			Remedy:  "Check its disk, which may be failing. This finding ends when the member restarts.",
		}
	}
	return nil
}

func diskLow(s *survey, m *pb.Member) *pb.Finding {
	free := m.Facts.DiskFreeBytes
	if free < 0 || free >= lowDiskBytes || m.Facts.Short != "" {
		return nil
	}
	return &pb.Finding{
		Severity: warning,
		Summary:  fmt.Sprintf("%s has %d MiB of disk left", Name(m), free>>20),
		Cause:    "A member stops serving before its disk fills. If no quorum has room, the cluster refuses writes.",
		Remedy:   "Make room there. " + s.shrinkRemedy(),
	}
}

func indexNear(s *survey, m *pb.Member) *pb.Finding {
	percent := 100 * float64(m.Facts.IndexBytes) / float64(max(1, m.Facts.IndexLimitBytes))
	if percent < nearLimitPercent || m.Facts.Short != "" {
		return nil
	}
	return &pb.Finding{
		Severity: warning,
		Summary:  fmt.Sprintf("The key index of %s has reached %.0f%% of its limit", Name(m), percent),
		Cause:    "Every key, uncompacted revision and lease takes memory. Once they take half of --memory-budget, the member stops serving, or writes are refused.",
		Remedy:   s.indexRemedy(),
	}
}

func (s *survey) indexRemedy() string { return "Raise `--memory-budget`. " + s.shrinkRemedy() }

func neverCompacted(s *survey) []*pb.Finding {
	f := s.anyFacts()
	if f.GetRevision() < longHistory || f.Compacted > 0 || f.AutoCompaction {
		return nil
	}
	return one(&pb.Finding{
		Severity: advice,
		Summary:  fmt.Sprintf("The history has never been compacted, and holds %d revisions", f.Revision),
		Cause:    "Every old value is kept, in memory and on disk, until something compacts it.",
		Remedy:   "Restart the members with `--auto-compaction-retention=24h`. Or run " + compactCommand(f) + ", which " + discards + ".",
	})
}

func backupFailing(s *survey) []*pb.Finding {
	b := s.leader.GetFacts().GetBackup()
	age := s.now.Sub(time.Unix(b.GetLastFull(), 0))
	f := &pb.Finding{Severity: warning, Remedy: "Check that the leader can write to `--backup-url`, and look at it with `quoin backup list`."}
	switch {
	case b.GetError() != "":
		f.Summary, f.Cause = "Backups are failing", b.Error
	case b.GetNotice() != "":
		f.Summary, f.Cause = "Backups had to start again from a full one", b.Notice
		f.Remedy = "Find out what changed the location or the data, and look at what is there with `quoin backup list`."
	case b.GetLastFull() != 0 && age.Seconds() > missedBackupLimit*b.IntervalSeconds+60:
		f.Summary, f.Cause = "The last good backup is "+roughly(age)+" old", "A backup takes longer than --backup-interval, or the leader has only just taken over."
	default:
		return nil
	}
	return one(f)
}

func noBackup(s *survey) []*pb.Finding {
	var without []*pb.Member
	for _, m := range s.answered {
		if m.Facts.Backup == nil {
			without = append(without, m)
		}
	}
	f := &pb.Finding{
		Severity: advice,
		Summary:  "The cluster does not back itself up",
		Cause:    "Replication copies a mistaken delete as faithfully as any other write.",
		Remedy:   "Restart the members with `--backup-url=DIRECTORY` or an s3:// URL. If `quoin backup save` runs on a schedule, ignore this: members cannot see that.",
	}
	switch {
	case len(without) == 0:
		return nil
	case len(without) < len(s.answered):
		f.Severity, f.Summary = warning, "Backups stop whenever one of these leads: "+names(without)
		f.Cause, f.Remedy = "The leader takes the backups, and they have no --backup-url.", "Give every member the same `--backup-url`."
	}
	return one(f)
}

func logDropped(_ *survey, m *pb.Member) *pb.Finding {
	lines := m.Facts.Recent.GetDroppedLogLines()
	if lines == 0 {
		return nil
	}
	return &pb.Finding{
		Severity: warning,
		Summary:  fmt.Sprintf("%s has dropped %d log lines in ten minutes", Name(m), lines),
		Cause:    "Whatever reads its log is slow, stuck or out of room. Requests are not held up for it.",
		Remedy:   "Check the log collector or the disk behind `--log-outputs`.",
	}
}
