package console

import (
	"os"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestClientConsoleShowsBackups(t *testing.T) {
	location := t.TempDir()
	s := newScene(t, harness.Options{Flags: []string{"--backup-url=" + location, "--backup-ship-interval=1s"}})
	m := s.cluster.Members[0]
	s.open("#/backups")
	s.sees(".tile", "Revision 1")
	s.put("/app/colour", "green")
	s.put("/app/colour", "red")
	s.put("/other", "")
	s.put("/other", "")
	s.sees(".tile", "Revision 5")
	s.sees(".tile", "would loseNothing")
	s.click("button", "Refresh")
	s.sees("[data-title='Restores up to']", "revision 5")
	s.sees("h3", "this cluster’s")
	s.looks("backups")

	s.check(s.etcd.Compact(harness.Context(t), 5))
	s.open("#/timeline?prefix=/app/")
	s.click("a", "Look in the backups")
	s.click("button.change", "update")
	s.sees("dialog .diff", "green")
	m.SetFlag("backup-ship-interval", "1h")
	m.Restart()
	s.submit("Restore")
	s.confirm("Change 1 key")
	s.holds("/app/colour", "green")
	s.open("#/backups")
	s.sees(".tile", "would lose1 revision")

	harness.Check(t, os.RemoveAll(location))
	s.click("button", "Refresh")
	s.sees(".empty", "There are no backups")
	s.sees(".tile", "no full backup of this cluster")
}
