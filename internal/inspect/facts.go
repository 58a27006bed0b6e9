package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/inspect/advice"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/version"
)

// factsOrRelay answers another member's survey. A request is passed on once at most.
func (s *Service) factsOrRelay(ctx context.Context, request *inspectpb.FactsRequest) (*inspectpb.Facts, error) {
	to := cmp.Or(request.RelayTo, s.member.Status().ID)
	return ask(ctx, s, to, methodFacts, s.facts, &inspectpb.FactsRequest{DigestAt: request.DigestAt})
}

// facts is what this member says of itself.
func (s *Service) facts(ctx context.Context, request *inspectpb.FactsRequest) (*inspectpb.Facts, error) {
	s.catchUp(ctx, request.DigestAt)
	listed := admission.StandingOf(s.member.Dir()).Applied
	links := s.links(ctx, listed.Members())
	if s.ctx.Err() != nil {
		return nil, member.ErrStopped
	}
	cfg, status := s.opts.Config, s.member.Status()
	view := s.member.View()
	defer view.Release()
	f := &inspectpb.Facts{
		Version: version.String(), MaxLevel: uint32(member.MaxLevel(cfg)), Started: s.started.Unix(),
		Leader: logging.ID(status.Leader), Term: status.Term, Applied: view.Index(),
		Fenced: valid(status.Fenced), Halted: valid(status.Halted), Short: status.Short,
		LostEntries: s.member.Dir().LostEntries(),

		Revision: view.Revision(), Compacted: max(0, view.Compacted()), Keys: int64(view.KeyCount()), Leases: int64(view.LeaseCount()),
		SizeBytes: view.Size(), QuotaBytes: cfg.QuotaBytes, DiskBytes: s.member.Dir().DiskBytes(), DiskFreeBytes: -1,
		IndexBytes: view.IndexBytes(), IndexLimitBytes: member.IndexLimit(cfg.MemoryBudget),
		AutoCompaction: cfg.CompactAfter > 0 || cfg.CompactKeepRevisions > 0, UnsafeNoFsync: cfg.UnsafeNoFsync,

		Recent: s.past.recent(time.Now()), Requests: s.opts.Traffic.Requests(), Exposure: exposure(cfg),

		Id: logging.ID(status.ID), TimeMs: time.Now().UnixMilli(), Starting: !status.Ready, Links: links,
		ExpectedVoters: uint32(s.expectedVoters), ExpectedBy: s.expectedBy,
		RefusedCertificate: oneLine(s.opts.Ports.RefusedCertificate()), RefusedJoin: oneLine(s.opts.Join.RefusedJoin()),
		AuthEnabled: view.Auth().Enabled(), AuthRevision: view.Auth().Revision(), Founding: listed.Founding(),
	}
	self, _ := listed.Member(status.ID)
	f.PeerUrls, f.CertificateFlaw = cfg.AdvertisePeerURLs, s.certificateFlaw(self.PeerURLs)
	f.InitialCluster = make(map[string]string)
	for name, urls := range cfg.InitialCluster {
		f.InitialCluster[valid(name)] = valid(strings.Join(urls, ","))
	}
	if view.Cluster().Mixed() {
		f.QuotaBytes = cfg.EtcdQuotaBytes()
	} else if digest, ok := s.member.DigestAt(request.DigestAt); ok {
		f.Digest = fmt.Sprintf("%016x", digest)
	}
	if advice.NearQuota(f) || len(view.Cluster().Alarms()) > 0 {
		f.ReclaimableBytes = new(view.Reclaimable())
	}
	if ring := view.Keyring(); ring.File() != nil && !ring.Active() {
		f.EncryptionPending = "the leader has yet to make the first data key"
		if _, err := ring.Agreed(view.Cluster()); err != nil {
			f.EncryptionPending, f.NeedsKey = valid(err.Error()), waitsForKey(view)
		}
	}
	if free, err := s.member.Dir().FreeBytes(); err == nil {
		f.DiskFreeBytes = free
	}
	if damage := s.member.Dir().LogDamage(); damage != nil {
		f.LogDamage = valid(damage.Error())
	}
	f.Tls = s.tlsFacts()
	for _, c := range s.opts.TLS.Certificates() {
		f.Certificates = append(f.Certificates, &inspectpb.Certificate{Use: c.Use, File: valid(c.File), NotAfter: c.NotAfter.Unix()})
	}
	if s.opts.Backups != nil {
		f.Backup = backupFacts(s.opts.Backups.Status())
		f.Backup.IntervalSeconds = cfg.BackupInterval.Seconds()
	}
	return f, nil
}

// waitsForKey reports whether a put would be held back until the cluster has its first key.
func waitsForKey(view *state.View) bool {
	_, err := view.Encrypt(&command.Command{Op: &command.Command_Put{Put: &etcdserverpb.PutRequest{Value: []byte{0}}}}, 0)
	return errors.Is(err, state.ErrNoKeyYet)
}

// valid makes any text fit for a protobuf string.
func valid(s string) string { return strings.ToValidUTF8(s, "?") }

// catchUp waits a moment for the member to apply an index.
func (s *Service) catchUp(ctx context.Context, index uint64) {
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	for changed := s.member.Changed(); s.member.Status().Applied < index; changed = s.member.Changed() {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func exposure(cfg config.Config) *inspectpb.Exposure {
	demands := func(t config.TLS) bool { return t.TrustedCAFile != "" || t.ClientCertAuth }
	e := new(inspectpb.Exposure)
	for _, u := range config.URLs(cfg.ListenClientURLs, cfg.ListenClientHTTPURLs) {
		if !u.Local() && !u.TLS {
			e.ClearClientUrls = append(e.ClearClientUrls, u.String())
		}
		if !u.Local() && (!u.TLS || !demands(cfg.ClientTLS)) {
			e.OpenClientUrls = append(e.OpenClientUrls, u.String())
		}
	}
	for _, u := range config.URLs(cfg.ListenPeerURLs) {
		switch {
		case u.Local():
		case !u.TLS:
			e.ClearPeerUrls = append(e.ClearPeerUrls, u.String())
		case !demands(cfg.PeerTLS):
			e.OpenPeerUrls = append(e.OpenPeerUrls, u.String())
		}
	}
	return e
}
