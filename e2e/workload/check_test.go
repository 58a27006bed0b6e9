package workload

import (
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestChecksCanFail(t *testing.T) {
	a, b := event{2, 1, "0", "a", ""}, event{3, 2, "0", "b", "a"}
	h := history{{a}, {b}}
	putA := call{start: 1, end: 2, verb: put, value: "a", revision: 2}
	putB := call{start: 3, end: 4, verb: put, value: "b", revision: 3}
	unknownB := call{start: 3, end: 4, verb: put, value: "b", failed: true}
	readA := call{start: 5, end: 6, verb: list, revision: 2, seen: store{"a"}}

	harness.Check(t, checkLinearizable([]call{putA, unknownB, readA}, h))
	harness.Check(t, checkWatch(2, []reply{{2, []event{a}}, {2, nil}, {3, []event{b}}}, h))
	for name, err := range map[string]error{
		"a stale read":        checkLinearizable([]call{putA, putB, readA}, h),
		"a lost write":        checkLinearizable([]call{putA, putB}, h[:1]),
		"a repeated write":    checkLinearizable([]call{putA}, history{{a}, {{3, 2, "0", "a", "a"}}}),
		"a write from nobody": checkLinearizable([]call{putA}, h),
		"a gap":               checkWatch(2, []reply{{3, []event{b}}}, h),
		"a repeat":            checkWatch(2, []reply{{3, []event{a, a, b}}}, h),
		"an early event":      checkWatch(3, []reply{{3, []event{a, b}}}, h),
		"false progress":      checkWatch(2, []reply{{2, nil}, {3, []event{a, b}}}, h),
	} {
		if err == nil {
			t.Errorf("%s passed", name)
		}
	}
}
