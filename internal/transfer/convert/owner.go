package convert

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
)

// keepOwner returns a function that gives the owner of Quoin's files whatever root has written anew by then in going
// back. Neither server could read that.
func (d directory) keepOwner() (handOver func() error, err error) {
	info, err := os.Stat(d.root())
	if err != nil {
		return nil, err
	}
	owner := info.Sys().(*syscall.Stat_t)
	if os.Geteuid() != 0 || owner.Uid == 0 {
		return func() error { return nil }, nil
	}
	return func() error {
		// No link that the service has made leads out of an os.Root.
		dir, err := os.OpenRoot(d.Dir)
		if err != nil {
			return err
		}
		defer dir.Close()
		for _, name := range []string{etcdfile.MemberDir, memberPath("", walName), filepath.Join(filepath.Base(d.root()), recordName)} {
			if info, failure := dir.Lstat(name); failure == nil && info.Sys().(*syscall.Stat_t).Uid == 0 {
				err = errors.Join(err, dir.Lchown(name, int(owner.Uid), int(owner.Gid)))
			}
		}
		if err != nil {
			return fmt.Errorf("give the files in %s to user %d: %w; run this command as that user", d.Dir, owner.Uid, err)
		}
		return nil
	}, nil
}
