package inspect

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/quoinkv/quoin/internal/inspect/advice"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// Redact makes a status fit for a caller who may not read everything.
//
// Guesses of a write can be checked against the digests before and after it. So each digest gives way to a random
// placeholder, which says only which members agree.
func Redact(c *inspectpb.Cluster) {
	placeholders := map[string]string{"": ""}
	for _, m := range c.Members {
		f := m.Facts
		if f == nil {
			continue
		}
		if _, drawn := placeholders[f.Digest]; !drawn {
			var random [8]byte
			_, _ = rand.Read(random[:]) // it never fails
			placeholders[f.Digest] = fmt.Sprintf("%x", random)
		}
		f.Digest, f.Fenced = placeholders[f.Digest], RedactFence(f.Fenced)
		if f.Backup.GetError() != "" { // it may quote the location, and whatever that answered
			f.Backup.Error = "Root is told why, and so is the leader's log."
		}
	}
	if c.RestorePoint.GetError() != "" {
		c.RestorePoint.Error = "--backup-url could not be listed, and root is told why"
	}
	advice.Judge(c) // findings quote the facts
}

// RedactFence leaves out what a fence's reason has in parentheses: the store's own report of damage, which may quote
// rows and the checksums of values.
func RedactFence(reason string) string {
	from, to := strings.Index(reason, " ("), strings.LastIndex(reason, ")")
	if from < 0 || to < from {
		return reason
	}
	return reason[:from] + reason[to+1:]
}
