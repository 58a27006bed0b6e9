package inspect

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

const (
	// probeWait is how much of answerTimeout a member may wait for dials of its own.
	probeWait = 500 * time.Millisecond
	// Each member dials each other for a survey, so in a larger cluster the open connections have to do.
	maxProbedMembers = 16
	maxErrorRunes    = 1000
)

// pasteable matches a URL that means nothing to a shell.
var pasteable = regexp.MustCompile(`^[\w.:/\[\]-]{1,200}$`)

// links returns how this member stands with each of the others.
func (s *Service) links(ctx context.Context, members []cluster.Member) []*inspectpb.Link {
	self, wait := s.member.Status().ID, probeWait
	if len(members) > maxProbedMembers {
		wait = 0
	}
	others := slices.DeleteFunc(slices.Clone(members), func(m cluster.Member) bool { return m.ID == self })
	return poll.All(ctx, probeWait, others, func(ctx context.Context, m cluster.Member) *inspectpb.Link {
		if s.member.RunsEtcd(m.ID) {
			return &inspectpb.Link{Member: logging.ID(m.ID), Connected: true}
		}
		r := s.member.Peers().Reach(ctx, m.ID, wait)
		link := &inspectpb.Link{Member: logging.ID(m.ID), Connected: r.Connected, Unlisted: r.Unlisted, Heard: r.Heard, Dialling: r.Dialling}
		link.ClaimedUrls = slices.DeleteFunc(slices.Clone(r.Claimed), func(u string) bool { return !pasteable.MatchString(u) })
		switch {
		case r.Err != nil:
			link.Fault, link.Error = faultOf(r.Err), oneLine(r.Err.Error())
		case !r.Connected:
			link.Fault, link.Error = inspectpb.Link_SILENT, strings.Join(m.PeerURLs, ", ")+" does not answer"
		}
		if link.Fault == inspectpb.Link_OTHER_CLUSTER {
			s.identify(ctx, m, link, r.Err)
		}
		return link
	})
}

// identify finds out who has refused a link, since a server of another cluster refuses whichever member was dialled.
func (s *Service) identify(ctx context.Context, m cluster.Member, link *inspectpb.Link, failure error) {
	difference, told := s.opts.Join.Compare(ctx, m)
	refusal, _ := errors.AsType[*admission.Refusal](failure)
	// Within one cluster ID, only the member that was dialled gets as far as a refusal.
	known := refusal.By.MemberID == 0 || refusal.By.ClusterID == s.member.Status().ClusterID
	if difference.Foreign || !told && !known {
		link.Fault = inspectpb.Link_OTHER_SERVER
	}
	link.Error = cmp.Or(oneLine(difference.Text), link.Error)
}

func oneLine(text string) string {
	return fmt.Sprintf("%.*s", maxErrorRunes, strings.ReplaceAll(valid(text), "\n", "; "))
}

// faultOf sorts the failure of a dial. Of the failures at several URLs, one that shows a running server counts.
func faultOf(err error) inspectpb.Link_Fault {
	refusal, refused := errors.AsType[*admission.Refusal](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, unresolved := errors.AsType[*net.DNSError](err)
	// An alert has no exported type, and the failure of a callback comes as text.
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	alerted, callback := says("remote error: tls:") && (says("certificate") || says("handshake failure")), errors.Is(err, peer.ErrNoCallback)
	switch {
	case refused && refusal.Reason == admission.OtherCluster:
		return inspectpb.Link_OTHER_CLUSTER
	case refused:
		return inspectpb.Link_REFUSED
	case untrusted, callback && alerted:
		return inspectpb.Link_THEIR_CERTIFICATE
	case alerted, callback && says("tls: failed to verify certificate"):
		return inspectpb.Link_OWN_CERTIFICATE
	case callback:
		return inspectpb.Link_NO_CALLBACK
	case errors.As(err, new(tls.RecordHeaderError)), says("needs TLS"):
		return inspectpb.Link_SCHEME
	case errors.Is(err, peer.ErrStarting):
		return inspectpb.Link_STARTING
	case errors.Is(err, peer.ErrAbsent):
		return inspectpb.Link_OTHER_SERVER
	case unresolved:
		return inspectpb.Link_UNKNOWN_HOST
	case everyFailure(err, syscall.ECONNREFUSED, syscall.ENOENT):
		return inspectpb.Link_NOT_LISTENING
	}
	return inspectpb.Link_SILENT
}

// everyFailure reports whether the dial to each URL ended in one of some errors.
func everyFailure(err error, signs ...error) bool {
	if all, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(all.Unwrap(), func(one error) bool { return !everyFailure(one, signs...) })
	}
	return slices.ContainsFunc(signs, func(sign error) bool { return errors.Is(err, sign) })
}

// certificateFlaw checks this member's peer certificates for the URLs at which the others dial it.
func (s *Service) certificateFlaw(listed []string) string {
	var hosts []string
	for _, text := range listed {
		if u, err := config.ParseURL(text); err == nil && u.TLS && u.Host() != "" {
			hosts = append(hosts, u.Host())
		}
	}
	if flaw := s.opts.TLS.PeerFlaw(hosts); flaw != nil {
		return valid(flaw.Error())
	}
	return ""
}
