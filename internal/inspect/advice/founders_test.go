package advice

import (
	"fmt"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/internal/core/agreement"
)

func TestAFenceNamesAMistypedFounder(t *testing.T) {
	const digest = "its running digest differs from that of a quorum"
	list := func(b, c string) map[string]string {
		return map[string]string{"a": "http://a:1", b: "http://b:1", c: "http://c:1"}
	}
	for _, row := range []struct {
		verdict     agreement.Verdict
		name        string
		own, others map[string]string // the first release tells none
		want        string
	}{
		{agreement.Verdict{Index: 5000, Reason: digest}, "c", list("bb", "c"), nil, `c lists "bb" for the member that calls itself "b"`},
		{agreement.Verdict{Index: 1, Reason: digest}, "cc", nil, list("b", "c"), `a lists "c" for the member that calls itself "cc"`},
		{agreement.Verdict{Index: 5, Reason: digest}, "cc", list("b", "cc"), nil, "That of cc has the names a, b, cc"},
		{agreement.Verdict{Index: 5000, Reason: digest}, "c", list("b", "c"), list("b", "c"), ""},
		{agreement.Verdict{Index: 5, Reason: "its disk is damaged"}, "c", list("bb", "c"), nil, ""},
	} {
		c := sound()
		for _, m := range c.Members {
			m.PeerUrls, m.Facts.InitialCluster = []string{fmt.Sprintf("http://%s:1", m.Id)}, row.others
		}
		m := c.Members[2]
		m.Name, m.Facts.InitialCluster, m.Facts.Fenced = row.name, row.own, row.verdict.Describe(false)
		Judge(c)
		if f := c.Findings[0]; !strings.Contains(f.Cause, row.want) || strings.Contains(f.Remedy, "--initial-cluster") != (row.want != "") {
			t.Errorf("%v: got %v", row, f)
		}
	}
}
