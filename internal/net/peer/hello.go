package peer

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/quoinkv/quoin/internal/core/admission"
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

func hex(n uint64) string { return strconv.FormatUint(n, 16) }

func writeHello(header http.Header, h admission.Hello) {
	header.Set(headerCluster, hex(h.ClusterID))
	header.Set(headerMember, hex(h.MemberID))
	header.Set(headerIncarnation, hex(h.Incarnation))
	header.Set(headerMinLevel, hex(uint64(h.MinLevel)))
	header.Set(headerMaxLevel, hex(uint64(h.MaxLevel)))
	header.Set(headerStart, hex(h.History.GetStart()))
	header.Set(headerRoot, hex(h.History.GetRoot()))
	header.Set(headerCause, hex(uint64(h.History.GetCause())))
	header.Set(headerExpects, hex(h.Expects))
	header.Set(headerSlot, hex(h.Slot))
	header[headerPeerURL] = h.PeerURLs[:min(len(h.PeerURLs), maxHelloURLs)]
}

// ReadHello reads the head of a handshake.
func ReadHello(header http.Header) (admission.Hello, error) {
	var err error
	number := func(name string, bits int) uint64 {
		n, parseErr := strconv.ParseUint(header.Get(name), 16, bits)
		if parseErr != nil && err == nil {
			err = fmt.Errorf("the header %s is missing or is not a hexadecimal number", name)
		}
		return n
	}
	h := admission.Hello{
		ClusterID:   number(headerCluster, 64),
		MemberID:    number(headerMember, 64),
		Incarnation: number(headerIncarnation, 64),
		MinLevel:    command.Level(number(headerMinLevel, 32)),
		MaxLevel:    command.Level(number(headerMaxLevel, 32)),
		PeerURLs:    header.Values(headerPeerURL),
	}
	if header.Get(headerRoot) != "" {
		h.History = &command.History{Start: number(headerStart, 64), Root: number(headerRoot, 64), Cause: command.History_Cause(number(headerCause, 31))}
		h.Expects, h.Slot = number(headerExpects, 64), number(headerSlot, 64)
	}
	switch {
	case err != nil:
		return admission.Hello{}, err
	case h.MemberID == 0:
		return admission.Hello{}, errors.New("the member ID is zero")
	case len(h.PeerURLs) > maxHelloURLs:
		return admission.Hello{}, fmt.Errorf("more than %d peer URLs", maxHelloURLs)
	}
	return h, nil
}
