package datadir

import (
	"errors"
	"io"

	"github.com/quoinkv/quoin/internal/disk/raftlog"
)

// Root returns the directory that holds a member's files.
func Root(opts Options) string { return opts.Files().PathJoin(opts.Dir, rootName) }

// LogPath returns the directory that holds a member's Raft log.
func LogPath(opts Options) (path string, err error) {
	d := newDirectory(opts, rootName)
	d.id, err = d.readIdentity()
	return d.logPath(), err
}

// Hold locks a member's files, however damaged, so that they can be moved. It fails with ErrLocked while the member runs.
func Hold(opts Options) (io.Closer, error) {
	d := newDirectory(opts, rootName)
	err := d.takeLock(false)
	return d.lock, err
}

// withLog calls use with a stopped member's files locked, and its log open. The log has not been changed.
func withLog(opts Options, shared bool, use func(*directory, *raftlog.Log) error) error {
	d, err := openDirectory(opts, shared)
	if err != nil {
		return err
	}
	log, err := d.openLog()
	if err == nil {
		err = errors.Join(use(d, log), log.Close())
	}
	return errors.Join(err, d.lock.Close())
}

// LogEnd returns a stopped member's identity, and where its log ends. It changes no file.
func LogEnd(opts Options) (id Identity, end uint64, err error) {
	err = withLog(opts, true, func(d *directory, log *raftlog.Log) error {
		_, last := log.Bounds()
		id, end = d.id, last.Index
		return nil
	})
	return id, end, err
}

// OtherPeerURLs returns the other members' peer URLs from a stopped member's state, and changes no file. It serves
// a repair, for which the state may well be unreadable: then it returns none.
func OtherPeerURLs(opts Options) (urls []string) {
	_ = withLog(opts, true, func(d *directory, log *raftlog.Log) error {
		l, err := d.load(log.Generation(), readOnly)
		if err != nil {
			return err
		}
		defer l.close()
		view := l.machine.View()
		defer view.Release()
		for _, m := range view.Cluster().Members() {
			if m.ID != d.id.MemberID {
				urls = append(urls, m.PeerURLs...)
			}
		}
		return nil
	})
	return urls
}
