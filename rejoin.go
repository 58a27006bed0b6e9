package quoin

import (
	"context"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// rejoinIfReplaced finishes etcd's way to replace a member: remove it, add it, delete member/, and start it as existing.
// A directory may lack member/ for other reasons, so its data is set aside only on the cluster's word. inDoubt says
// that it is kept without that word.
func (s *Server) rejoinIfReplaced(ctx context.Context) (inDoubt bool, err error) {
	if emptied, err := s.convert.MemberDirEmptied(); err != nil || !emptied {
		return false, err
	}
	if s.cfg.InitialClusterState != "existing" {
		return true, nil // the operator may have yet to set it
	}
	id, err := datadir.ReadIdentity(s.files)
	if err != nil {
		return false, err
	}
	if !s.node.Join.Replaced(ctx, id) {
		return true, ctx.Err()
	}
	lock, err := datadir.Hold(s.files)
	if err != nil {
		return false, err
	}
	defer lock.Close()
	aside, err := restore.SetAside(s.files, datadir.Root(s.files))
	if err == nil {
		s.log.Warn("this member was removed and added again, so it starts with no data", "old_data", aside)
	}
	return false, err
}
