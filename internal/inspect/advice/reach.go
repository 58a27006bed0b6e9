package advice

import (
	"slices"

	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// This file works out who can reach whom. network.go says why not.

// An edge is a link with both its ends. from has answered.
type edge struct {
	from, to *pb.Member
	*pb.Link
}

// Works reports whether a link carries messages now, and would again if it had to be dialled anew.
func Works(l *pb.Link) bool { return l.Connected && l.Fault == pb.Link_NONE }

// ShowsLife reports whether a link proves that a process runs at its other end.
func ShowsLife(l *pb.Link) bool {
	switch l.Fault {
	case pb.Link_SILENT, pb.Link_NOT_LISTENING, pb.Link_UNKNOWN_HOST, pb.Link_OTHER_SERVER:
		return l.Connected || l.Heard
	}
	return true
}

type pair struct{ low, high string }

func pairOf(a, b *pb.Member) pair { return pair{min(a.Id, b.Id), max(a.Id, b.Id)} }

// traceLinks collects the members' links, and marks the members that are known to run.
func (s *survey) traceLinks() {
	byID := make(map[string]*pb.Member)
	for _, m := range s.Members {
		byID[m.Id], m.Running = m, Up(m)
	}
	s.cut, s.explained = make(map[pair]bool), make(map[pair]bool)
	for _, from := range s.answered {
		for _, l := range from.Facts.Links {
			to := byID[l.Member]
			if to == nil {
				continue // from has applied a change of members that the asker has not
			}
			s.edges, to.Running = append(s.edges, edge{from, to, l}), to.Running || ShowsLife(l)
			if !Works(l) {
				s.cut[pairOf(from, to)] = true // each sends only on the connection that it has dialled
			}
		}
	}
}

func (s *survey) edgesWhere(test func(edge) bool) []edge {
	var edges []edge
	for _, e := range s.edges {
		if test(e) {
			edges = append(edges, e)
		}
	}
	return edges
}

// unexplained returns the links that do not work, between members for which no finding has said why.
func (s *survey) unexplained(test func(edge) bool) []edge {
	return s.edgesWhere(func(e edge) bool { return !Works(e.Link) && !s.explained[pairOf(e.from, e.to)] && test(e) })
}

func (s *survey) explain(edges []edge) {
	for _, e := range edges {
		s.explained[pairOf(e.from, e.to)] = true
	}
}

// followings returns how many voters each serving one could lead, itself included, the most first. Followers need not
// reach each other.
func (s *survey) followings() (sizes []int) {
	able := slices.DeleteFunc(slices.Clone(s.Members), func(m *pb.Member) bool { return m.Role == Learner || !serving(m) })
	for _, leader := range able {
		size := 0
		for _, m := range able {
			if !s.cut[pairOf(leader, m)] {
				size++
			}
		}
		sizes = append(sizes, size)
	}
	slices.Sort(sizes)
	slices.Reverse(sizes)
	return sizes
}

// tolerated returns a number of failures that the cluster is sure to survive: k, if k+1 voters could each lose k
// followers and still lead. With several broken links among five voters or more, it may survive more.
func (s *survey) tolerated() (failures int) {
	for k, size := range s.followings() {
		if size-k >= s.quorum() {
			failures = k
		}
	}
	return failures
}
