package cli

import "testing"

func TestRoomForGarbage(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		name                  string
		budget, live, scanned int64
		wantRoom              int64
	}{
		{"a small heap", 4096, 24, 4, 96},
		{"a small budget", 256, 16, 4, 32},
		{"a large index", 8192, 2000, 70, 1000},
		{"many watches", 4096, 200, 50, 300},
		{"many watches in a small budget", 1024, 200, 50, 128},
	} {
		if room := c.live * int64(gcPercent(c.budget*mib, c.live*mib, c.scanned*mib)) / 100; room != c.wantRoom {
			t.Errorf("%s may grow by %d MiB, want %d", c.name, room, c.wantRoom)
		}
	}
}
