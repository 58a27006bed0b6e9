package peer

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/quoinkv/quoin/internal/state/command"
)

// The headers of the handshake. Numbers are in hexadecimal.
const (
	headerCluster     = "Quoin-Cluster"
	headerMember      = "Quoin-Member"
	headerIncarnation = "Quoin-Incarnation"
	headerMinLevel    = "Quoin-Min-Level"
	headerMaxLevel    = "Quoin-Max-Level"
	headerPeerURL     = "Quoin-Peer-Url"
	headerStart       = "Quoin-History-Start"
	headerRoot        = "Quoin-History"
	headerCause       = "Quoin-History-Cause"
	headerExpects     = "Quoin-Expects"
	headerSlot        = "Quoin-Seat"
	headerTo          = "Quoin-To"
	headerRefusal     = "Quoin-Refusal"

	maxHelloURLs = 32
)

// Hello is what each end of a connection says about itself.
type Hello struct {
	ClusterID, MemberID, Incarnation uint64
	MinLevel, MaxLevel               command.Level
	// PeerURLs let a member that is behind answer one that it does not know yet, or knows by an old address.
	PeerURLs []string
	Acquaintance
	// Proved says that the hello is known to be from the member that it names. It does not travel.
	Proved bool
}

// Acquaintance is the part of a Hello that changes with time, and with whom it is for. Any of it may be zero.
type Acquaintance struct {
	// Start, Root and Cause are those of the sender's command.History.
	Start, Root uint64
	Cause       command.History_Cause
	// Expects is the incarnation that the sender has on record for the receiver. Slot is a hash of the receiver's name
	// and the cluster token, by which a server knows that it is meant even if its IDs have changed.
	Expects, Slot uint64
}

// Reason is why a member will not talk to another. The numbers travel between members.
type Reason uint8

// The reasons for a Refusal.
const (
	OtherCluster Reason = iota + 1
	Removed
	LostDisk
	WrongLevel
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

func hex(n uint64) string { return strconv.FormatUint(n, 16) }

func (h Hello) writeTo(header http.Header) {
	header.Set(headerCluster, hex(h.ClusterID))
	header.Set(headerMember, hex(h.MemberID))
	header.Set(headerIncarnation, hex(h.Incarnation))
	header.Set(headerMinLevel, hex(uint64(h.MinLevel)))
	header.Set(headerMaxLevel, hex(uint64(h.MaxLevel)))
	header.Set(headerStart, hex(h.Start))
	header.Set(headerRoot, hex(h.Root))
	header.Set(headerCause, hex(uint64(h.Cause)))
	header.Set(headerExpects, hex(h.Expects))
	header.Set(headerSlot, hex(h.Slot))
	header[headerPeerURL] = h.PeerURLs[:min(len(h.PeerURLs), maxHelloURLs)]
}

// ReadHello reads the head of a handshake.
func ReadHello(header http.Header) (Hello, error) {
	var err error
	number := func(name string, bits int) uint64 {
		n, parseErr := strconv.ParseUint(header.Get(name), 16, bits)
		if parseErr != nil && err == nil {
			err = fmt.Errorf("the header %s is missing or is not a hexadecimal number", name)
		}
		return n
	}
	h := Hello{
		ClusterID:   number(headerCluster, 64),
		MemberID:    number(headerMember, 64),
		Incarnation: number(headerIncarnation, 64),
		MinLevel:    command.Level(number(headerMinLevel, 32)),
		MaxLevel:    command.Level(number(headerMaxLevel, 32)),
		PeerURLs:    header.Values(headerPeerURL),
	}
	if header.Get(headerRoot) != "" {
		h.Acquaintance = Acquaintance{
			Start: number(headerStart, 64), Root: number(headerRoot, 64), Cause: command.History_Cause(number(headerCause, 31)),
			Expects: number(headerExpects, 64), Slot: number(headerSlot, 64),
		}
	}
	switch {
	case err != nil:
		return Hello{}, err
	case h.MemberID == 0:
		return Hello{}, errors.New("the member ID is zero")
	case len(h.PeerURLs) > maxHelloURLs:
		return Hello{}, fmt.Errorf("more than %d peer URLs", maxHelloURLs)
	}
	return h, nil
}
