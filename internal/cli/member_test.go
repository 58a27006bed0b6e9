package cli

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestOnlyTheFirstPeerURLWithoutTLSIsARisk(t *testing.T) {
	for _, test := range []struct {
		given, other string
		risky        bool
	}{{"http://c:1", "https://b:1", true}, {"https://c:1", "https://b:1", false}, {"http://c:1", "http://b:1", false}} {
		members := []*pb.Member{{PeerURLs: []string{"https://a:1"}}, {PeerURLs: []string{test.other}}}
		if got := riskOfPlainURL([]string{test.given}, members); (got != "") != test.risky {
			t.Errorf("%v: %q", test, got)
		}
	}
}
