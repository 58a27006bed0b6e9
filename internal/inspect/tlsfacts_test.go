package inspect

import (
	"slices"
	"testing"

	"github.com/quoinkv/quoin/internal/config"
)

func TestACertificateNeedNotNameAProxy(t *testing.T) {
	got := directHosts(config.Config{
		ListenClientURLs:    []string{"https://10.0.0.1:2379"},
		AdvertiseClientURLs: []string{"https://10.0.0.1:2379", "https://proxy:2379"},
	})
	if !slices.Equal(got, []string{"10.0.0.1"}) {
		t.Errorf("it must name %q", got)
	}
}
