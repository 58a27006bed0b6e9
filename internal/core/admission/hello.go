// Package admission decides whom a member talks to, and when a peer's word must stop it.
package admission

import (
	"errors"
	"fmt"
	"strings"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Hello is what each end of a connection says about itself.
type Hello struct {
	ClusterID, MemberID, Incarnation uint64
	MinLevel, MaxLevel               command.Level
	// PeerURLs let a member that is behind answer one that it does not know yet, or knows by an old address.
	PeerURLs []string
	Context
	// Proved says that the hello is known to be from the member that it names. It does not travel.
	Proved bool
}

// Context is the part of a Hello that changes with time, and with whom it is for. Any of it may be zero.
type Context struct {
	// History has the start, the root and the cause of the sender's history.
	History *command.History
	// Expects is the incarnation that the sender has on record for the receiver, and Slot is the receiver's.
	Expects, Slot uint64
}

// Slot hashes a name or a URL of a member with the cluster token. By that a server knows that it is meant even if it
// has lost its disk, and its IDs with it. It differs for one that an operator has given a new token, to start afresh.
func Slot(name, token string) uint64 { return cluster.MemberID([]string{name}, token) }

// Reason is why a member will not talk to another. The numbers travel between members.
type Reason uint8

// A refused peer may stop, so each reason is a fact that no later entry can undo.
const (
	// OtherCluster is also for a peer of another history, when a member cannot tell which of the two is wanted.
	OtherCluster Reason = iota + 1
	Removed
	LostDisk
	WrongLevel
	// Stale is for a peer of a history that this member's has replaced.
	Stale
)

// Refusal is a member's decision not to talk to another. Message is written for the refused member's operator.
type Refusal struct {
	Reason  Reason
	Message string
	// By is who refused, on the side that was refused. It may have only the MemberID.
	By Hello
}

func (r *Refusal) Error() string { return r.Message }

// ErrRemoved is why a member stops when the cluster has removed it. Bitnami's entry point looks for its first words.
var ErrRemoved = errors.New("the member has been permanently removed from the cluster; to add it again, start it with an empty data directory")

// SupersededError is why a member stops when a peer shows that its cluster should never have been founded,
// or has gone on without its writes. The member does not start again by itself.
type SupersededError struct{ error }

// Supersede makes a reason to stop one that keeps the member from starting again.
func Supersede(reason error) error { return SupersededError{reason} }

// LostDiskError says what to do about a member that has forgotten its log and its votes.
func LostDiskError(id uint64, name string, peerURLs []string) error {
	return fmt.Errorf("member %x has run before and lost its data, so it must not vote again; run `quoin member remove %x` and `%s`, "+
		"then start it with an empty data directory and --initial-cluster-state=existing", id, id, AddCommand(name, peerURLs))
}

// AddCommand returns the command that adds a server to a cluster.
func AddCommand(name string, peerURLs []string) string {
	return fmt.Sprintf("quoin member add %s --peer-urls=%s", name, strings.Join(peerURLs, ","))
}

// WrongLevelError says what to do about a server that does not run the cluster's level.
func WrongLevelError(level, lowest, highest command.Level) error {
	return fmt.Errorf("the cluster is at level %d and this server runs levels %d to %d; start it with a binary and a --max-level that cover level %d",
		level, lowest, highest, level)
}
