package repair

import (
	"strings"

	"github.com/quoinkv/quoin/internal/core/datadir"
)

// urlsName is the local file that holds a member's listen URLs. A repair is called back there.
const urlsName = "listen-peer-urls"

// RememberURLs records where a member listens for its peers.
func RememberURLs(s *datadir.Dir, urls []string) error {
	text := strings.Join(urls, "\n")
	if old, err := s.LoadLocal(urlsName); err == nil && string(old) == text {
		return nil
	}
	return s.SaveLocal(urlsName, []byte(text))
}

// RememberedURLs returns where a stopped member last listened for its peers, or nil.
func RememberedURLs(opts datadir.Options) []string {
	data, err := datadir.ReadLocal(opts, urlsName)
	if err != nil || len(data) == 0 {
		return nil
	}
	return strings.Split(string(data), "\n")
}
