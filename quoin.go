// Package quoin runs a member of a Quoin cluster inside a Go program.
//
// Quoin is a replicated key-value store that speaks etcd's v3 API, so a running member is used through etcd's own
// client, go.etcd.io/etcd/client/v3. The package has no global state: one process can run any number of members.
// For tests, package quointest starts a member or a cluster in one call.
package quoin

import "github.com/quoinkv/quoin/internal/config"

// Config is everything that a member is told at start: the flags of docs/configuration.md, and a Logger. Its fields
// are described at [config.Config]. Begin with [DefaultConfig]: the zero value is not valid.
type Config = config.Config

// TLS is the certificates and checks for a member's clients, or for its peers.
type TLS = config.TLS

// LogRotation says when a log file is replaced by a new one.
type LogRotation = config.LogRotation

// DefaultConfig returns the settings of a single member on localhost, with its data in ./default.quoin.
func DefaultConfig() Config { return config.Default() }
