package cli

import (
	"fmt"
	"strconv"
	"time"
)

func formatBytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1024; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}

// formatID spells a member, cluster or lease ID as etcdctl does.
func formatID(id uint64) string { return strconv.FormatUint(id, 16) }

func formatMoment(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func plural[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
