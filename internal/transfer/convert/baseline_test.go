package convert

import (
	"strings"
	"testing"

	"github.com/quoinkv/quoin/internal/state/quota"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

func TestAQuotaIsAChangeThatGoingBackWouldLose(t *testing.T) {
	later := baselineOf(image.Summary{Quotas: quota.Limits{{Prefix: "a", Keys: 1}}}, nil)
	if changes := baselineOf(image.Summary{}, nil).changes(later); len(changes) != 1 || !strings.Contains(changes[0], "quoin quota remove") {
		t.Errorf("got %q", changes)
	}
}
