package bench

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/quoinkv/quoin/e2e/harness"
)

// report gathers the figures of all rounds.
type report struct{ rows []*row }

type row struct {
	scenario string
	measure
	values map[harness.Program][]float64
}

func (r *report) add(scenario string, server harness.Program, figures []figure) {
	for _, f := range figures {
		i := slices.IndexFunc(r.rows, func(x *row) bool { return x.scenario == scenario && x.measure == f.measure })
		if i < 0 {
			i, r.rows = len(r.rows), append(r.rows, &row{scenario, f.measure, map[harness.Program][]float64{}})
		}
		r.rows[i].values[server] = append(r.rows[i].values[server], f.value)
	}
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

// percentile sorts values, of which there must be some.
func percentile(values []float64, share float64) float64 {
	slices.Sort(values)
	return values[int(math.Ceil(share*float64(len(values))))-1]
}

// round keeps three digits.
func round(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func (r *row) cell(server harness.Program) string {
	values := r.values[server]
	switch len(values) {
	case 0:
		return ""
	case 1:
		return round(values[0])
	}
	return fmt.Sprintf("%s (%s to %s)", round(median(values)), round(slices.Min(values)), round(slices.Max(values)))
}

// ratio is above 1 where Quoin does better, and 0 if a figure is missing.
func (r *row) ratio() float64 {
	etcd, quoin := median(r.values[harness.Etcd]), median(r.values[harness.Quoin])
	switch {
	case etcd == 0 || quoin == 0:
		return 0
	case r.higherIsBetter:
		return quoin / etcd
	}
	return etcd / quoin
}

// print writes a table of medians and ranges, and a chart of the first measure of each scenario.
func (r *report) print(w io.Writer) {
	fmt.Fprint(w, "\n| Scenario | Measure | etcd | Quoin | Quoin is better by |\n|---|---|--:|--:|--:|\n")
	var chart strings.Builder
	for i, row := range r.rows {
		scenario, ratio := "", ""
		if i == 0 || r.rows[i-1].scenario != row.scenario {
			scenario = row.scenario
		}
		if row.ratio() > 0 {
			ratio = fmt.Sprintf("%.1fx", row.ratio())
		}
		fmt.Fprintf(w, "| %s | %s, %s | %s | %s | %s |\n", scenario, row.name, row.unit, row.cell(harness.Etcd), row.cell(harness.Quoin), ratio)
		if scenario != "" && ratio != "" {
			const cellsPerUnit, most = 3, 60
			bar := strings.Repeat("█", min(int(math.Round(cellsPerUnit*row.ratio())), most))
			fmt.Fprintf(&chart, "%-18s %-9s %6s %s\n", scenario, row.name, ratio, bar)
		}
	}
	fmt.Fprintf(w, "\n%s\n", &chart)
}
