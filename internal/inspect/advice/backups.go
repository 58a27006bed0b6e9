package advice

import (
	"cmp"

	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// RestorePoint returns how far some backups reach.
func RestorePoint(b *pb.Backup) *pb.RestorePoint {
	if b.GetLastFull() == 0 {
		return &pb.RestorePoint{}
	}
	return &pb.RestorePoint{Revision: b.Revision, Time: max(b.LastFull, b.LastShipped), FullTime: b.LastFull}
}

// WeighRisk fills in what a restore would lose of a store that is at a revision now.
func WeighRisk(p *pb.RestorePoint, revision, now int64) {
	p.AtRiskRevisions, p.AtRiskSeconds = 0, 0
	if p.Time != 0 && revision > p.Revision {
		p.AtRiskRevisions, p.AtRiskSeconds = revision-p.Revision, max(0, now-p.Time)
	}
}

// summariseBackups takes the leader's word if it has one, and otherwise what the asker has read in the location.
func (s *survey) summariseBackups() {
	b := s.leader.GetFacts().GetBackup()
	if b.GetLastFull() != 0 && b.Revision != 0 { // the first release tells no revision
		s.RestorePoint = RestorePoint(b)
	}
	if s.LastBackup = cmp.Or(s.RestorePoint.GetTime(), RestorePoint(b).Time); s.RestorePoint == nil {
		return
	}
	var revision int64
	for _, m := range s.answered {
		revision = max(revision, m.Facts.Revision)
	}
	WeighRisk(s.RestorePoint, revision, s.Time)
}
