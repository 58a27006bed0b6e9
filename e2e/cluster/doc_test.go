// Package cluster tests, on real processes, how a cluster forms, changes its members and raises its level.
package cluster
