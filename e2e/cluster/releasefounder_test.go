package cluster

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestDoctorNamesAMistypedFounderBesideTheRelease(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Size: 3})
	odd := c.Members[2]
	odd.SetFlag("initial-cluster", strings.Replace(c.InitialCluster(), "m2=", "typo=", 1))
	doctorSays := func(words string) {
		harness.Eventually(t, "doctor to say "+words, func(context.Context) error {
			if r := c.RunQuoin([]string{"doctor", "--dial-timeout=1s"}, odd); !strings.Contains(r.Stdout, words) {
				return errors.New(r.String())
			}
			return nil
		})
	}
	odd.Launch()
	doctorSays("[no-leader]") // it has made its first state
	for _, m := range c.Members[:2] {
		m.Binary = release(t)
		m.Launch()
	}
	doctorSays(`m3 lists "typo" for the member that calls itself "m2"`)
}
