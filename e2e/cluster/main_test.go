// Package cluster tests, on real processes, how a cluster forms, changes its members and raises its level.
package cluster

import (
	"flag"
	"testing"
)

// These tests spend their time waiting out the servers' own delays, such as the 10 s before a promotion.
const sideBySide = "9"

func TestMain(m *testing.M) {
	flag.Parse()
	if err := flag.Set("test.parallel", sideBySide); err != nil {
		panic(err)
	}
	m.Run()
}
