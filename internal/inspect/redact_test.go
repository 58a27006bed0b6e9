package inspect_test

import (
	"strings"
	"testing"

	"github.com/quoinkv/quoin/internal/core/agreement"
	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/inspect/advice"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

func TestARedactedStatusKeepsItsVerdicts(t *testing.T) {
	damage := agreement.Verdict{Index: 7, Reason: "its state on disk is damaged (checksum secret (crc32c) of a block)"}.Describe(false)
	for fenced, code := range map[string]string{"": "disagreement", damage: "fenced"} {
		c := &inspectpb.Cluster{Members: []*inspectpb.Member{
			{Id: "a", Facts: &inspectpb.Facts{Leader: "a", Digest: "secret1", Backup: &inspectpb.Backup{Error: "s3://secret"}}},
			{Id: "b", Facts: &inspectpb.Facts{Digest: "secret1"}},
			{Id: "c", Facts: &inspectpb.Facts{Digest: "secret2", Fenced: fenced}},
			{Id: "d", Facts: &inspectpb.Facts{}},
			{Id: "e"},
		}, RestorePoint: &inspectpb.RestorePoint{Error: "s3://secret"}}
		advice.Judge(c)
		inspect.Redact(c)
		digest := func(i int) string { return c.Members[i].Facts.Digest }
		if strings.Contains(c.String(), "secret") || digest(0) != digest(1) || digest(0) == digest(2) || len(digest(2)) != 16 || digest(3) != "" {
			t.Errorf("redacted: %v", c)
		}
		if !finds(c, code) || !finds(c, "backup-failing") || c.Agree || c.Leader != "a" {
			t.Errorf("the verdicts have changed: %v", c)
		}
	}
	if got := inspect.RedactFence(damage); !strings.Contains(got, "at index 7: its state on disk is damaged; stop it") {
		t.Errorf("the reason is %q", got)
	}
}
