// Package access finds out who is calling, holds each call to its method's rule, and keeps the audit log.
//
// A method that has no rule in the table is refused, with auth on or off. A rule asks only for an identity, or for
// root. Rights to keys are decided by package auth, at the request's own place in the order.
package access

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/access/token"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/transfer/mixed"
)

// ErrNoRule refuses every call of a method that the table lacks.
var ErrNoRule = errors.New("this method has no access rule, so nobody may call it")

// A Session is who has made one call.
type Session struct {
	// Caller is nil if the call proves nothing, and Proof unless it came with a good token.
	Caller *command.Caller
	Proof  *token.Proof

	rule Rule
	need need
	// badToken is set if the call came with a token that proves nothing. That matters only while auth is on.
	badToken bool
	// denied is set if the call did not meet its rule.
	denied bool
	// passwordOf is the user whose password the call came with, right or wrong.
	passwordOf string
}

// Check holds the call to its rule on a later state than Admit saw, which may have been stale already.
func (s *Session) Check(state *auth.State) error {
	err := s.meets(s.need, state)
	s.denied = err != nil
	return err
}

// IsRoot reports whether the caller may read everything, as anybody may while auth is off.
func (s *Session) IsRoot(state *auth.State) bool { return s.meets(needRoot, state) == nil }

// Identity returns the caller of an open stream: the one that it opened with, however old its token is by now.
func (s *Session) Identity(state *auth.State) (*command.Caller, error) {
	if s.badToken && state.Enabled() {
		return nil, auth.ErrInvalidToken
	}
	return s.Caller, nil
}

func (s *Session) meets(needed need, state *auth.State) error {
	caller, err := s.Identity(state)
	switch {
	case err != nil, needed == needNoBadToken && caller == nil:
		return err
	case needed == needRoot:
		return state.RequireRoot(caller)
	}
	return state.Identify(caller)
}

// Guard admits calls.
type Guard struct {
	Member    *member.Member
	Tokens    *token.Authority
	Passwords Passwords
	// Bridge knows the tokens that were issued at level 0. It may be nil.
	Bridge *mixed.Bridge
	// ClientCertAuth makes a verified certificate's common name the user of a call that has no token.
	ClientCertAuth bool
	MaxTxnOps      int
}

// Admit finds out who is calling, and refuses a call that does not meet its rule. A stream has no request.
// The session is for the audit log even then. withoutQuorum is for the methods in WithoutQuorum.
func (g *Guard) Admit(
	ctx context.Context, account *flow.Account, rule Rule, withoutQuorum bool, certificate *x509.Certificate, request proto.Message,
) (Session, error) {
	s := Session{rule: rule, need: rule.needFor(request)}
	switch s.need {
	case 0:
		s.denied = true
		return s, ErrNoRule
	case needNothing:
		return s, nil
	}
	if err := g.identify(ctx, &s, certificate); err != nil || s.need == needIdentityLater {
		return s, err
	}
	if withoutQuorum {
		if err := g.checkPassword(ctx, account, &s); err != nil {
			return s, err
		}
	}
	err := s.Check(flow.Peek(g.Member, (*state.View).Auth))
	// What would let the caller in may have been acknowledged by a member that is ahead of this one.
	if err != nil && account.CatchUp(ctx) {
		err = s.Check(flow.Peek(g.Member, (*state.View).Auth))
	}
	if err != nil {
		err = cmp.Or(g.malformed(request), err)
	}
	return s, err
}

// identify sets the caller from the call's token or, if it has none, from its certificate. It does so while auth is
// off too, since auth may be on by the time that the request has its turn.
func (g *Guard) identify(ctx context.Context, s *Session, certificate *x509.Certificate) error {
	text := TokenOf(ctx)
	if text == "" {
		if certificate != nil && g.ClientCertAuth {
			s.Caller = &command.Caller{Proof: command.Caller_CERTIFICATE, User: certificate.Subject.CommonName}
		}
		return nil
	}
	if text = strings.TrimPrefix(text, "Bearer "); g.Bridge != nil && mixed.IsSimpleToken(text) {
		var err error
		s.Caller, err = g.Bridge.CallerOf(ctx, text)
		s.badToken = s.Caller == nil
		return err
	}
	proof, err := g.Tokens.Verify(ctx, text)
	if s.badToken = errors.Is(err, auth.ErrInvalidToken); s.badToken {
		return nil
	}
	if err == nil {
		s.Caller, s.Proof = proof.Caller, proof
	}
	return err
}

// TokenOf returns the token that a call came with, or "".
func TokenOf(ctx context.Context) string {
	if text := wire.Metadata(ctx, rpctypes.TokenFieldNameGRPC); text != "" {
		return text
	}
	return wire.Metadata(ctx, rpctypes.TokenFieldNameSwagger)
}

// malformed returns what is wrong with a request in itself, which etcd reports before it looks at the caller.
func (g *Guard) malformed(request proto.Message) error {
	switch r := request.(type) {
	case *pb.RangeRequest:
		return kv.ValidateRange(r)
	case *pb.PutRequest:
		return kv.ValidatePut(r)
	case *pb.DeleteRangeRequest:
		return kv.ValidateDelete(r)
	case *pb.TxnRequest:
		return kv.ValidateTxn(r, g.MaxTxnOps)
	}
	return nil
}
