package advice

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quoinkv/quoin/internal/config"
	pb "github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// The founders' names are part of the first state. The first release does not compare that when members meet, so beside
// it a typo shows only as a fence. By then each member has published its own name and the member lists agree, which leaves
// only the flags to tell by.

// earlyIndex is as far as a log gets before founders that start together have compared their digests.
const earlyIndex = 1000

var digestFence = regexp.MustCompile(`fenced at index (\d+): its running digest differs`)

// misnamed returns why a member may have been fenced for a founder's name, or "".
func (s *survey) misnamed(m *pb.Member) string {
	fence := digestFence.FindStringSubmatch(m.Facts.Fenced)
	if fence == nil {
		return ""
	}
	const rule = "Founders whose --initial-cluster has different names start from different states"
	for _, other := range s.Members {
		for _, ends := range [][2]*pb.Member{{m, other}, {other, m}} {
			if name := listedName(ends[0], ends[1]); name != "" && ends[1].Name != "" && name != ends[1].Name {
				return fmt.Sprintf("%s, and %s lists %q for the member that calls itself %q.", rule, Name(ends[0]), name, ends[1].Name)
			}
		}
	}
	if index, _ := strconv.ParseUint(fence[1], 10, 64); index > earlyIndex {
		return ""
	}
	cause := "So early in the log, the likely cause is a mistyped name. " + rule + "."
	if listed := slices.Sorted(maps.Keys(m.Facts.InitialCluster)); listed != nil {
		cause += fmt.Sprintf(" That of %s has the names %s.", Name(m), strings.Join(listed, ", "))
	}
	return cause
}

// listedName returns what one member's --initial-cluster calls another, or "".
func listedName(by, of *pb.Member) string {
	for name, urls := range by.Facts.GetInitialCluster() {
		if config.ShareURL(strings.Split(urls, ","), of.PeerUrls) {
			return name
		}
	}
	return ""
}
