// Package monitoring tests the alert rules and the dashboard with Prometheus.
package monitoring

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

type rule struct{ Alert, Expr string }

func rulesFile(t *testing.T) string {
	return filepath.Join(harness.Root(t), "deploy", "prometheus", "alerts.yaml")
}

func readRules(t *testing.T) (rules []rule) {
	text, err := os.ReadFile(rulesFile(t))
	harness.Check(t, err)
	var file struct{ Groups []struct{ Rules []rule } }
	harness.Check(t, yaml.Unmarshal(text, &file))
	for _, group := range file.Groups {
		rules = append(rules, group.Rules...)
	}
	return rules
}

// A story is an hour of one cluster's series, a sample a minute, as "NAME LABELS VALUES" in promtool's notation.
type story []string

// Each story in fires must end with that alert alone firing, and each in quiet with none.
var stories = map[string]struct{ fires, quiet []story }{
	"QuoinCriticalFinding": {
		fires: []story{
			{`quoin_findings code="added-later",severity="critical" 1x60`},
			// The leader changes, and for two minutes nobody reports.
			{`quoin_findings instance="a",code="fenced",severity="critical" 1x56 stale`, `quoin_findings instance="b",code="fenced",severity="critical" _x59 1 1`},
		},
		quiet: []story{
			{`quoin_findings code="member-down",severity="critical" _x57 1 stale`}, // a restart
			{`quoin_findings code="fenced",severity="critical" 1x50 stale`},
			{`quoin_findings code="no-backup",severity="advice" 1x60`},
		},
	},
	"QuoinWarningFinding": {
		fires: []story{{`quoin_findings code="added-later",severity="warning" 1x60`}},
		quiet: []story{{`quoin_findings code="lagging",severity="warning" _x50 1x10`}},
	},
	"QuoinNotScraped": {
		fires: []story{{`up job="other" 1x60`}},
		quiet: []story{{`up instance="a" 1x60`}},
	},
	"QuoinMemberDown": {
		fires: []story{{`up instance="a" 0x60`, `up instance="b" 1x60`, `up instance="c" 1x60`}},
		quiet: []story{{`up instance="a" 1x58 0 0`, `up instance="b" 1x60`, `up instance="c" 1x60`}},
	},
	"QuoinMajorityDown": {
		// Each is down too briefly for an alert of its own.
		fires: []story{{`up instance="a" 1x55 0 0 1 0 0`, `up instance="b" 1x55 0 1 0 0 1`, `up instance="c" 1x55 1 0 0 1 0`}},
		quiet: []story{{`up instance="a" 1x55 0 0 1 1 1`, `up instance="b" 1x55 1 1 0 0 1`, `up instance="c" 1x55 1 1 1 1 0`}},
	},
	"QuoinNoLeader": {
		fires: []story{{`etcd_server_has_leader - 1x57 0 0 0`}},
		quiet: []story{{`etcd_server_has_leader - 1x59 0`}},
	},
	"QuoinMemberFenced":      {[]story{{`quoin_member_fenced - 0x59 1`}}, []story{{`quoin_member_fenced - 1x59 0`}}},
	"QuoinMemberHalted":      {[]story{{`quoin_member_halted - 0x59 1`}}, []story{{`quoin_member_halted - 1x59 0`}}},
	"QuoinMemberShortOfRoom": {[]story{{`quoin_member_short - 0x59 1`}}, []story{{`quoin_member_short - 1x59 0`}}},
	"QuoinLogDamaged":        {[]story{{`quoin_log_damaged - 0x59 1`}}, []story{{`quoin_log_damaged - 1x59 0`}}},
	"QuoinAlarm": {
		fires: []story{{`quoin_alarm type="NOSPACE" 0x59 1`}, {`quoin_alarm instance="a",type="CORRUPT" 0x59 1`, `quoin_alarm instance="b",type="CORRUPT" 0x60`}},
		quiet: []story{{`quoin_alarm type="NOSPACE" 1x59 0`}},
	},
	"QuoinLeaderFlapping": {
		fires: []story{{`etcd_server_leader_changes_seen_total - 0+1x60`}},
		quiet: []story{{`etcd_server_leader_changes_seen_total - 9x50 12x9`}},
	},
	"QuoinSlowFsync": {
		fires: []story{{`etcd_disk_wal_fsync_duration_seconds_bucket le="1.024" 0+1x60`, `etcd_disk_wal_fsync_duration_seconds_bucket le="+Inf" 0+1x60`}},
		quiet: []story{{`etcd_disk_wal_fsync_duration_seconds_bucket le="0.256" 0+1x60`, `etcd_disk_wal_fsync_duration_seconds_bucket le="+Inf" 0+1x60`}},
	},
	"QuoinQuotaNearlyFull": {
		fires: []story{{`etcd_mvcc_db_total_size_in_bytes - 86x60`, `etcd_server_quota_backend_bytes - 100x60`}},
		quiet: []story{{`etcd_mvcc_db_total_size_in_bytes - 84x60`, `etcd_server_quota_backend_bytes - 100x60`}},
	},
	"QuoinIndexNearlyFull": {
		fires: []story{{`quoin_index_bytes - 81x60`, `quoin_index_limit_bytes - 100x60`}},
		quiet: []story{{`quoin_index_bytes - 79x60`, `quoin_index_limit_bytes - 100x60`}},
	},
	"QuoinDiskLow": {[]story{{`quoin_disk_free_bytes - 1e9x60`}}, []story{{`quoin_disk_free_bytes - 1.1e9x60`}}},
	"QuoinDiskFillingUp": {
		fires: []story{{`quoin_disk_free_bytes - 20e9-1e8x60`}},
		quiet: []story{{`quoin_disk_free_bytes - 100e9-1e8x60`}, {`quoin_disk_free_bytes - 50e9x30 10e9x29`}},
	},
	"QuoinCertificateExpiring": {[]story{{`quoin_tls_certificate_expiry_days use="peer" 13x60`}}, []story{{`quoin_tls_certificate_expiry_days use="peer" 15x60`}}},
	"QuoinBackupOld":           {[]story{{`quoin_backup_age_seconds - 7300+60x60`}}, []story{{`quoin_backup_age_seconds - 0+60x60`}}},
	"QuoinBackupFailing":       {[]story{{`quoin_backup_failures_total - 0+1x60`}}, []story{{`quoin_backup_failures_total - 0x50 1x9`}}},
	"QuoinLogLinesDropped":     {[]story{{`quoin_log_dropped_lines_total - 0x59 1`}}, []story{{`quoin_log_dropped_lines_total - 2x60`}}},
	"QuoinAuditLinesLost":      {[]story{{`quoin_audit_lines_lost_total - 0x59 1`}}, []story{{`quoin_audit_lines_lost_total - 2x60`}}},
}

// asTest returns a test for promtool, in which the named alert fires at the end, or none if the name is empty.
func (s story) asTest(name, firing string) string {
	if !slices.ContainsFunc(s, func(line string) bool { return strings.HasPrefix(line, "up ") }) {
		s = append(slices.Clip(s), "up - 1x60")
	}
	text := fmt.Sprintf("  - name: %q\n    interval: 1m\n    input_series:\n", name)
	for _, line := range s {
		parts := strings.SplitN(line, " ", 3)
		labels := strings.TrimPrefix(parts[1], "-")
		if !strings.Contains(labels, "job=") {
			labels = `job="quoin",` + labels
		}
		text += fmt.Sprintf("      - {series: '%s{%s}', values: '%s'}\n", parts[0], labels, parts[2])
	}
	if firing != "" {
		firing = fmt.Sprintf(`{labels: '{alertname="%s"}', value: 1}`, firing)
	}
	return text + fmt.Sprintf("    promql_expr_test:\n      - {expr: 'count by (alertname) (ALERTS{alertstate=\"firing\"})', eval_time: 1h, exp_samples: [%s]}\n", firing)
}

func TestClientEachAlertFiresAndKeepsQuiet(t *testing.T) {
	t.Parallel()
	promtool := harness.Need(t, "promtool")
	harness.Command{Path: promtool, Args: []string{"check", "rules", "--lint=all", "--lint-fatal", rulesFile(t)}}.Run(t).OK(t)

	rules := readRules(t)
	if len(rules) != len(stories) {
		t.Errorf("there are %d rules, and stories for %d", len(rules), len(stories))
	}
	tests := fmt.Sprintf("rule_files: [%q]\ntests:\n", rulesFile(t))
	for _, r := range rules {
		told := stories[r.Alert]
		if len(told.fires) == 0 || len(told.quiet) == 0 {
			t.Errorf("%s needs a story in which it fires, and one in which it does not", r.Alert)
		}
		for i, s := range told.fires {
			tests += s.asTest(fmt.Sprint(r.Alert, " fires ", i), r.Alert)
		}
		for i, s := range told.quiet {
			tests += s.asTest(fmt.Sprint(r.Alert, " is quiet ", i), "")
		}
	}
	file := filepath.Join(t.TempDir(), "tests.yaml")
	harness.Check(t, os.WriteFile(file, []byte(tests), 0o600))
	harness.Command{Path: promtool, Args: []string{"test", "rules", file}}.Run(t).OK(t)
}
