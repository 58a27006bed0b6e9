package advice

import (
	"strings"
	"testing"

	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

func TestAnEndpointThatFailsIsAFinding(t *testing.T) {
	for _, test := range []struct {
		endpoint, failure, code, remedy string
		healthy                         bool
	}{
		{"https://b:2379", "x509: certificate signed by unknown authority", "client-certificate", "`quoin cert issue member '/my prod' b`", false},
		{"b:2379", "remote error: tls: unknown certificate authority", "endpoint", "--trusted-ca-file", false},
		{"b:2379", "write: broken pipe", "endpoint", "--trusted-ca-file", false},
		{"https://b:2379", "dial tcp: connection refused", "endpoint", "b is running", true},
		{"https://proxy:2379", "x509: certificate has expired", "endpoint", "proxy", true},
	} {
		c := sound()
		c.Members[0].Facts.Tls, c.Members[1].ClientUrls = &pb.TLSFacts{SetupDirectory: "/my prod"}, []string{"https://b:2379"}
		Judge(c)
		JudgeEndpoint(c, test.endpoint, test.failure)
		if f := c.Findings[0]; c.Healthy != test.healthy || f.Code != test.code || !strings.Contains(f.Remedy, test.remedy) {
			t.Errorf("%v: healthy %v, and %v", test, c.Healthy, f)
		}
		if c.Members[1].Facts = nil; ShouldServe(c, "https://b:2379") {
			t.Error("a member that is down would be reported twice")
		}
	}
}

func TestTheQuotaRemedyCanBePasted(t *testing.T) {
	for prefix, want := range map[string]string{"/a/": "/a/`", "/a b/": "'/a b/'`", "-a": "-- -a`", "/a/\xff": "/a/`"} {
		if got := prefixQuotaRemedy(&pb.PrefixQuota{Prefix: []byte(prefix)}); !strings.Contains(got, "`quoin top --sort size "+want) {
			t.Errorf("%q: %s", prefix, got)
		}
	}
}
