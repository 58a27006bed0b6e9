package config

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite docs/configuration.md from the table of settings")

const (
	docFile   = "../../docs/configuration.md"
	docMarker = "<!-- The rest is generated: go test ./internal/config -update -->\n"
)

func reference() string {
	var b strings.Builder
	code := func(s string) string {
		if s == "" {
			return ""
		}
		return "`" + strings.ReplaceAll(s, "|", `\|`) + "`"
	}
	names := func(all []string) string {
		return wrap("`"+strings.Join(slices.Sorted(slices.Values(all)), "`, `")+"`", "")
	}
	for _, g := range newDraft().groups() {
		fmt.Fprintf(&b, "\n## %s\n\n| Flag | Value | Default | Meaning |\n|---|---|---|---|\n", g.title)
		for _, s := range g.settings {
			help := strings.ReplaceAll(s.help, "*", `\*`)
			if s.nested != "" {
				help += " In YAML also " + code(s.nested) + "."
			}
			fmt.Fprintf(&b, "| %s | %s | %s | %s |\n", code("--"+s.name), code(s.placeholder()), code(s.shownDefault()), help)
		}
	}
	b.WriteString("\n## etcd's other settings\n\nThe spellings of etcd 3.4 to 3.6 work: `--experimental-X` is `--X`, and `--debug` is `--log-level=debug`.\n\n" +
		"These tune what Quoin does not have, or ask for what it always does. They are accepted, and named once in the log:\n\n")
	b.WriteString(names(slices.Concat(ignoredSwitches, ignoredSettings)))
	b.WriteString("\nSo is `--feature-gates`, but for [`SetMemberLocalAddr`](clustering.md#the-peer-port). Lease checkpoints and corruption checks are always on,\nand defragmenting blocks nobody:\n\n")
	b.WriteString(names(featureGates))
	b.WriteString("\nQuoin has no discovery service and no v2 proxy. `--proxy` stops a member that has no data yet. So do these, unless\n" +
		"`--initial-cluster`, `--discovery-srv` or `--join` says how its cluster forms:\n\n")
	b.WriteString(names(discoverySettings))
	return b.String()
}

func readDoc(t *testing.T) (prose, generated string) {
	doc, err := os.ReadFile(docFile)
	if err != nil {
		t.Fatal(err)
	}
	prose, generated, _ = strings.Cut(string(doc), docMarker)
	return prose, generated
}

func TestDocIsCurrent(t *testing.T) {
	prose, generated := readDoc(t)
	if *update {
		if err := os.WriteFile(docFile, []byte(prose+docMarker+reference()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if generated != reference() {
		t.Fatal("docs/configuration.md is out of date: run go test ./internal/config -update")
	}
}

func TestDocExampleLoads(t *testing.T) {
	prose, _ := readDoc(t)
	_, example, _ := strings.Cut(prose, "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	got := mustLoad(t, fileArgs(t, example), nil)
	if c := got.Config; len(got.Warnings) > 0 || len(c.Join) != 3 || c.PeerTLS.TrustedCAFile != "/etc/quoin/peer-ca.pem" {
		t.Errorf("got %+v", got)
	}
}

func TestHelpNamesEverySetting(t *testing.T) {
	help := Help()
	for _, s := range mustLoad(t, nil, nil).Settings {
		if !strings.Contains(help, "\n  --"+s.Name) {
			t.Errorf("--%s is not in the help", s.Name)
		}
	}
}
