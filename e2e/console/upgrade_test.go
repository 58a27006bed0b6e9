package console

import (
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestClientConsoleFollowsAnUpgrade(t *testing.T) {
	s := newScene(t, harness.Options{Size: 2, Env: []string{"QUOIN_MAX_LEVEL=2"}})
	upgrade := func(m *harness.Member) {
		m.Env = nil
		m.Restart()
	}
	s.open("#/upgrade")
	s.sees(".tile", "Level2")
	upgrade(s.cluster.Members[0])
	s.sees(".tile", "Level 3 is held back")
	s.sees("tbody tr:last-child [data-title='Holds back']", "It ")
	s.looks("upgrade")
	upgrade(s.cluster.Members[1])
	s.sees(".tile", "It rises by itself")
	s.quoin("upgrade", "finalize")
	s.sees(".tile", "Level3")

	s.cluster.Members[1].Kill()
	s.sees(".banner", "no leader")
	s.sees("tr", "no answer")
}

func TestClientConsoleFollowsAMigration(t *testing.T) {
	chromium := harness.Need(t, "chromium")
	c := harness.Start(t, harness.Options{Server: harness.Etcd, Size: 3})
	m := c.Except(c.Leader())[0]
	m.Stop()
	m.UseQuoin()
	m.Start()
	b := openBrowser(t, chromium, m.ClientURL)
	b.open("#/upgrade")
	b.sees(".tile", "1 of 3members run Quoin")
	b.sees("tr", "etcd 3.7.")
	b.sees("tr", "equal at revision")
	b.looks("migration")
}
