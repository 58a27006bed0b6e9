package config

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestRestoreSettings(t *testing.T) {
	file := fileArgs(t, "name: a\ndata-dir: /from/file\nmax-level: 2\nheartbeat-interval: never\n")[1]
	service := fileArgs(t, "# ETCD_NAME=no\nETCD_DATA_DIR=/var/lib/q\nETCD_NAME=\"one\"\nETCD_WAL_DIR=/w\\\nal\n")[1]
	byFile := fileArgs(t, "ETCD_CONFIG_FILE="+file+"\n")[1]
	for _, c := range []struct{ args, environ, service, want string }{
		{"", "ETCD_NAME=a QUOIN_NAME=b ETCD_WAL_DIR=/w", "", "b b.quoin /w 0"},
		{"--name=c", "QUOIN_NAME=b ETCD_DATA_DIR=/d", "", "c /d  0"},
		{"", "ETCD_LISTEN_CLIENT_URLS=nonsense ETCD_CERT_FILE=/none ETCD_ENABLE_V2=true ETCD_LISTEN_PEER_URLS=x", "", "default default.quoin  0"},
		{"", "ETCD_CONFIG_FILE=" + file + " ETCD_WAL_DIR=/w ETCD_CERT_FILE=/none", "", "a /from/file  2"},
		{"--config-file=" + file + " --data-dir=/d", "", "", "a /d  2"},
		{"--data-dir=/var/lib/q/", "", service, "one /var/lib/q/ /wal 0"},
		{"--data-dir=/var/lib/q --name=two", "", service, "two /var/lib/q /wal 0"},
		{"--data-dir=/elsewhere", "", service, "default /elsewhere  0"},
		{"--data-dir=/from/file", "", byFile, "a /from/file  2"},
	} {
		r, err := LoadRestore(strings.Fields(c.args), strings.Fields(c.environ), c.service)
		if err != nil {
			t.Errorf("%+v: %v", c, err)
		} else if got := fmt.Sprintf("%s %s %s %d", r.Config.Name, r.Config.DataDir, r.Config.WALDir, r.Config.MaxLevel); got != c.want || r.Ambiguity != nil {
			t.Errorf("%+v: got %q, %v", c, got, r.Ambiguity)
		}
	}
	if _, err := LoadRestore([]string{"--config-file=" + file}, []string{"ETCD_ENCRYPTION_KEY_FILE=/key"}, ""); err == nil {
		t.Error("a config file replaced the key file")
	}
}

func TestRestoreAsksForTheMembers(t *testing.T) {
	const (
		alone = "ETCD_INITIAL_CLUSTER=a=http://10.0.0.1:2380"
		both  = alone + ",b=http://10.0.0.2:2380"
		list  = "--initial-cluster=a=http://10.0.0.1:2380"
	)
	for _, c := range []struct{ args, environ, want string }{
		{"", both, ""},
		{"", "ETCD_INITIAL_ADVERTISE_PEER_URLS=http://127.0.0.1:2380", ""},
		{"--initial-advertise-peer-urls=http://10.0.0.1:2380", "", ""},
		{list, "ETCD_JOIN=x ETCD_BOOTSTRAP_EXPECT=3 ETCD_INITIAL_CLUSTER_STATE=existing", ""},
		{list, "ETCD_DISCOVERY_SRV=example.com", ""},
		{"", alone, "name only this member"},
		{"", "ETCD_INITIAL_ADVERTISE_PEER_URLS=http://10.0.0.1:2380", "alone, with " + list},
		{"", "ETCD_BOOTSTRAP_EXPECT=1 ETCD_LISTEN_PEER_URLS=http://10.0.0.1:2380", "alone, with " + list},
		{"", "QUOIN_JOIN=x QUOIN_BOOTSTRAP_EXPECT=3", "QUOIN_JOIN forms"},
		{"", "QUOIN_JOIN=x QUOIN_LISTEN_PEER_URLS=http://10.0.0.1:2380", "alone, with " + list},
		{"", "QUOIN_JOIN=x QUOIN_LISTEN_PEER_URLS=http://0.0.0.0:2380", "QUOIN_JOIN forms"},
		{"", "ETCD_DISCOVERY_SRV=example.com", "ETCD_DISCOVERY_SRV forms"},
		{"", both + " ETCD_INITIAL_CLUSTER_STATE=existing", "was added"},
		{list, "ETCD_INITIAL_ADVERTISE_PEER_URLS=http://10.0.0.9:2380", "make them the same"},
	} {
		r, err := LoadRestore(strings.Fields(c.args), strings.Fields("ETCD_NAME=a "+c.environ), "")
		if err != nil {
			t.Errorf("%+v: %v", c, err)
		} else if (r.Ambiguity == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(r.Ambiguity), c.want) {
			t.Errorf("%+v: got %v", c, r.Ambiguity)
		}
	}
}

func TestForceNewClusterBesideAConfigFile(t *testing.T) {
	args := fileArgs(t, "name: a\nforce-new-cluster: false\n")
	for _, loaded := range []*Loaded{
		mustLoad(t, append(slices.Clone(args), "--force-new-cluster"), nil),
		mustLoad(t, args, []string{"ETCD_FORCE_NEW_CLUSTER=true"}),
	} {
		if !loaded.Config.ForceNewCluster || strings.Contains(fmt.Sprint(loaded.Warnings), "replaces all") {
			t.Errorf("forced: %v, with the warnings %q", loaded.Config.ForceNewCluster, loaded.Warnings)
		}
	}
}
