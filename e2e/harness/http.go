package harness

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// HTTPClient returns a client that the member's client port accepts.
func (m *Member) HTTPClient() *http.Client { return m.http }

// Fetch sends one request to the client port, and returns the status and the body.
func (m *Member) Fetch(ctx context.Context, method, path, body string) (int, string, error) {
	request, err := http.NewRequestWithContext(ctx, method, m.ClientURL+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	response, err := m.http.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// Get is Fetch of a page that must answer.
func (m *Member) Get(path string) (int, string) {
	t := m.cluster.t
	t.Helper()
	code, body, err := m.Fetch(Context(t), http.MethodGet, path, "")
	Check(t, err)
	return code, body
}

// Metrics returns the member's metric families by name.
func (m *Member) Metrics() map[string]*dto.MetricFamily {
	t := m.cluster.t
	t.Helper()
	code, body := m.Get("/metrics")
	if code != http.StatusOK {
		t.Fatalf("metrics of %s: status %d: %s", m.Name, code, body)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(body))
	Check(t, err)
	return families
}

// Metric returns the sum of a metric's series that have all the given labels,
// each as "name=value". A histogram counts its observations. A metric that the
// member does not export is 0.
func (m *Member) Metric(name string, labels ...string) float64 {
	m.cluster.t.Helper()
	var sum float64
	for _, series := range m.Metrics()[name].GetMetric() {
		matched := 0
		for _, label := range series.GetLabel() {
			if slices.Contains(labels, label.GetName()+"="+label.GetValue()) {
				matched++
			}
		}
		if matched == len(labels) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + series.GetUntyped().GetValue() +
				float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum
}
