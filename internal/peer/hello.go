package peer

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/quoinkv/quoin/internal/command"
)

// The headers of the handshake. Numbers are in hexadecimal.
const (
	headerCluster     = "Quoin-Cluster"
	headerMember      = "Quoin-Member"
	headerIncarnation = "Quoin-Incarnation"
	headerMinLevel    = "Quoin-Min-Level"
	headerMaxLevel    = "Quoin-Max-Level"
	headerPeerURL     = "Quoin-Peer-Url"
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
}

// Reason is why a member will not talk to another. The numbers travel between members.
type Reason uint8

// The reasons for a Refusal.
const (
	OtherCluster Reason = iota + 1
	Removed
	LostDisk
	WrongLevel
)

// Refusal is a member's decision not to talk to another. Message is written for the refused member's operator.
type Refusal struct {
	Reason  Reason
	Message string
}

func (r *Refusal) Error() string { return r.Message }

func hex(n uint64) string { return strconv.FormatUint(n, 16) }

func (h Hello) writeTo(header http.Header) {
	header.Set(headerCluster, hex(h.ClusterID))
	header.Set(headerMember, hex(h.MemberID))
	header.Set(headerIncarnation, hex(h.Incarnation))
	header.Set(headerMinLevel, hex(uint64(h.MinLevel)))
	header.Set(headerMaxLevel, hex(uint64(h.MaxLevel)))
	header[headerPeerURL] = h.PeerURLs[:min(len(h.PeerURLs), maxHelloURLs)]
}

func readHello(header http.Header) (Hello, error) {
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
