package monitoring

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

// prometheus is a real server with the alert rules loaded.
type prometheus struct{ url string }

// newScraped lays out three members, and returns the addresses of their metrics.
func newScraped(t *testing.T, options harness.Options) (c *harness.Cluster, targets []string) {
	options.Size = 3
	c = harness.New(t, options)
	for _, m := range c.Members {
		targets = append(targets, harness.FreeAddress(t))
		m.SetFlag("listen-metrics-urls", "http://"+targets[len(targets)-1])
	}
	return c, targets
}

func startPrometheus(t *testing.T, program string, jobs map[string][]string) prometheus {
	dir, address := t.TempDir(), harness.FreeAddress(t)
	config := fmt.Sprintf("global: {scrape_interval: 2s, evaluation_interval: 2s}\nrule_files: [%q]\nscrape_configs:\n", rulesFile(t))
	for job, targets := range jobs {
		config += fmt.Sprintf("  - {job_name: %s, static_configs: [{targets: ['%s']}]}\n", job, strings.Join(targets, "', '"))
	}
	harness.Check(t, os.WriteFile(filepath.Join(dir, "prometheus.yaml"), []byte(config), 0o600))
	harness.Command{Path: program, Dir: dir, Args: []string{
		"--config.file=prometheus.yaml", "--storage.tsdb.path=data", "--web.listen-address=" + address, "--log.level=warn",
	}}.Start(t, "prometheus")
	return prometheus{"http://" + address}
}

func (p prometheus) get(ctx context.Context, path string, query url.Values, data any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.url+"/api/v1/"+path+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply := struct {
		Error string
		Data  any
	}{Data: data}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || reply.Error == "" {
		return err
	}
	return fmt.Errorf("%v: %s", query, reply.Error)
}

type sample struct {
	Metric map[string]string
	// Value is a time, and a number as text.
	Value [2]json.RawMessage
}

func (s sample) text() string { return strings.Trim(string(s.Value[1]), `"`) }

// query fails unless the result has a number.
func (p prometheus) query(ctx context.Context, expr string) (numbers []sample, err error) {
	var data struct{ Result []sample }
	if err := p.get(ctx, "query", url.Values{"query": {expr}}, &data); err != nil {
		return nil, err
	}
	for _, s := range data.Result {
		if s.text() != "NaN" {
			numbers = append(numbers, s)
		}
	}
	if numbers == nil {
		return nil, fmt.Errorf("%s has no data", expr)
	}
	return numbers, nil
}

func (p prometheus) await(t *testing.T, expr string) {
	t.Helper()
	harness.Eventually(t, "Prometheus", func(ctx context.Context) error {
		_, err := p.query(ctx, expr)
		return err
	})
}
