package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/config"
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

// optionalID is formatID for a JSON key that is left out when there is no ID.
func optionalID(id uint64) string {
	if id == 0 {
		return ""
	}
	return formatID(id)
}

// parseID reads a flag's value as formatID writes it.
func parseID(flag, text string) (uint64, error) {
	id, err := strconv.ParseUint(strings.TrimSpace(text), 16, 64)
	if err != nil {
		return 0, usageErrorf("--%s=%q is not a hexadecimal ID", flag, text)
	}
	return id, nil
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }

func formatMoment(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func plural[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// memberLabel names a member that may have no name yet.
func memberLabel(name, id string) string {
	if name == "" {
		return id
	}
	return name + " (" + id + ")"
}

// shellWord quotes text for a command line that is to be pasted, and so must be shown as it is typed.
func shellWord(text string) string {
	if escape(text) == text {
		return config.ShellQuote(text)
	}
	return "$'" + escape(strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(text)) + "'"
}
