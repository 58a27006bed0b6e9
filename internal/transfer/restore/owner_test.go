package restore

import (
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

const serviceUID, serviceGID = 4321, 8765

func rootsDir(t *testing.T) string {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	return t.TempDir()
}

func checkServiceOwns(t *testing.T, dir string) {
	t.Helper()
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if stat := info.Sys().(*syscall.Stat_t); stat.Uid != serviceUID || stat.Gid != serviceGID {
			t.Errorf("%s belongs to %d:%d", path, stat.Uid, stat.Gid)
		}
		return nil
	}))
}

func TestRootRestoresForTheService(t *testing.T) {
	home, disk := rootsDir(t), t.TempDir()
	check(t, os.Chown(home, serviceUID, serviceGID))
	opts := options(filepath.Join(home, "new", "data"), "a")
	opts.Storage.LogDir = filepath.Join(disk, "logs", "a")
	for _, opts.Force = range []bool{false, true} {
		_, err := Run(t.Context(), imagetest.Generate(3, 9), opts)
		check(t, err)
		checkServiceOwns(t, home)
		checkServiceOwns(t, filepath.Join(disk, "logs"))
	}
	if info, err := os.Stat(disk); err != nil || !isRoots(info) {
		t.Errorf("a directory that was root's before has been given away: %v", err)
	}
}

func TestOwnerBeforeTheFirstStart(t *testing.T) {
	home := filepath.Join(rootsDir(t), "quoin")
	account := &user.User{Uid: "4321", Gid: "8765", HomeDir: home}
	if owner := findOwner(datadir.Options{Dir: home + "-other"}, account); owner != nil {
		t.Errorf("a directory outside the service's would go to %d", owner.uid)
	}
	opts := options(home, "a")
	owner := findOwner(opts.Storage, account)
	_, err := Run(t.Context(), imagetest.Generate(3, 9), opts)
	check(t, err)
	check(t, owner.Give(opts.Storage))
	checkServiceOwns(t, home)
}

func TestOwnerOnRootsVolume(t *testing.T) {
	opts, outside := options(rootsDir(t), "a"), t.TempDir()
	_, err := Run(t.Context(), imagetest.Generate(3, 9), opts)
	check(t, err)
	root := datadir.Root(opts.Storage)
	check(t, os.Chown(root, serviceUID, serviceGID))
	check(t, os.Symlink(outside, filepath.Join(root, "link")))
	check(t, FindOwner(opts.Storage).Give(opts.Storage))
	checkServiceOwns(t, root)
	for _, dir := range []string{opts.Storage.Dir, outside} {
		if info, err := os.Stat(dir); err != nil || !isRoots(info) {
			t.Errorf("%s has been given away: %v", dir, err)
		}
	}
}
