package config

import "strconv"

// Describe returns the settings of a resolved Config as flags would give them. It does not know where they came from, so
// a Source is SourceDefault or empty.
func Describe(c Config) []Setting {
	l := newLoader()
	l.Config = c
	switch {
	case c.CompactKeepRevisions > 0:
		l.compactionMode, l.retention = "revision", strconv.FormatInt(c.CompactKeepRevisions, 10)
	case c.CompactAfter > 0:
		l.retention = formatDuration(c.CompactAfter)
	}
	if c.ExtensiveMetrics {
		l.metrics = "extensive"
	}
	settings := l.effective()
	for i, s := range settings {
		if s.Source != SourceDefault {
			settings[i].Source = ""
		}
	}
	return settings
}
