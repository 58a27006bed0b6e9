package charts

import (
	"slices"
	"testing"
	"time"
)

func TestMembersAreAddedUpAndAGapStaysOne(t *testing.T) {
	at := func(end int64, reads float64, size int64) Point {
		return Point{EndMs: end, Reads: reads, SizeBytes: size, Members: 1}
	}
	got := sum([][]Point{{at(5, 1, 10), at(20, 1, 10), at(25, 1, 10)}, nil, {at(5, 2, 30), at(10, 2, 30)}}, 20)
	want := []Point{{EndMs: 5, Reads: 3, SizeBytes: 30, Members: 2}, at(10, 2, 30), at(20, 1, 10)}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnHourIsKeptAlsoWhenTheClockGoesBack(t *testing.T) {
	var r Recorder
	step := Interval.Milliseconds()
	for end := step; end <= 2*time.Hour.Milliseconds(); end += step {
		r.keep(Point{EndMs: end})
	}
	if n := len(r.own(0)); n != kept {
		t.Errorf("%d points are kept", n)
	}
	r.keep(Point{EndMs: r.points[10].EndMs})
	if n := len(r.own(0)); n != 11 {
		t.Errorf("%d points are kept", n)
	}
}
