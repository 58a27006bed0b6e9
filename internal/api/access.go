package api

import (
	"cmp"
	"context"
	"errors"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/access/token"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
)

var errNoRule = status.Error(codes.PermissionDenied, "quoin: this method has no access rule, so nobody may call it")

// access finds out who is calling, holds each call to its method's rule, and keeps the audit log.
type access struct {
	*Server
	tokens    *token.Authority
	passwords passwords
}

// session is what access keeps for one call.
type session struct {
	rule rule
	// badToken is set if the call came with a token that proves nothing. That matters only while auth is on.
	badToken bool
	// turnedAway is set if the call did not meet its rule.
	turnedAway bool
	// proof is nil unless the call came with a good token.
	proof *token.Proof
	// release ends the hold of an open stream on its token.
	release func()
}

func newAccess(s *Server) *access {
	a := &access{
		Server:    s,
		tokens:    token.New(s.opts.TokenMethod, tokenHost{s.member}, s.log),
		passwords: newPasswords(s.opts.BcryptCost),
	}
	if s.opts.Audit != nil {
		s.background.Go(a.auditMembership)
	}
	return a
}

func (a *access) close() { a.tokens.Close() }

// authState returns the applied auth state, which stays valid without its view.
func (s *Server) authState() *auth.State {
	view := s.member.View()
	defer view.Release()
	return view.Auth()
}

// isRoot reports whether the caller may read everything, as anybody may while auth is off.
func (s *Server) isRoot(ctx context.Context) bool {
	return callOf(ctx).meets(needRoot, s.authState()) == nil
}

// admit sets the call's caller, and refuses it if it does not meet its method's rule. A stream has no request.
func (a *access) admit(c *call, request proto.Message) error {
	c.session.rule = accessTable[c.method.name]
	needed := c.session.rule.needFor(request)
	switch needed {
	case 0:
		c.session.turnedAway = true
		return errNoRule
	case needNothing:
		return nil
	}
	if err := a.identify(c); err != nil || needed == needIdentityLater {
		return err
	}
	err := c.meets(needed, a.authState())
	// What would let the caller in may have been acknowledged by a member that is ahead of this one.
	if err != nil && a.member.Status().Leader != 0 && a.linearize(c) == nil {
		err = c.meets(needed, a.authState())
	}
	if err == nil {
		return nil
	}
	c.session.turnedAway = true
	return cmp.Or(a.malformed(request), err)
}

// permittedView returns the applied state, if the call meets its method's rule on that very state. Admit saw an earlier
// one, which may have been stale already. The caller must release the view.
func (s *Server) permittedView(ctx context.Context) (*state.View, error) {
	c, view := callOf(ctx), s.member.View()
	if err := c.meets(c.session.rule.needFor(c.request), view.Auth()); err != nil {
		view.Release()
		c.session.turnedAway = true
		return nil, err
	}
	if err := undisputed(view); err != nil && c.method.reads {
		view.Release()
		return nil, err
	}
	return view, nil
}

// latestView is permittedView, with every write that was acknowledged before the call.
func (s *Server) latestView(ctx context.Context) (*state.View, error) {
	if err := s.linearize(ctx); err != nil {
		return nil, err
	}
	return s.permittedView(ctx)
}

// malformed returns what is wrong with a request in itself, which etcd reports before it looks at the caller.
func (a *access) malformed(request proto.Message) error {
	switch r := request.(type) {
	case *pb.RangeRequest:
		return state.ValidateRange(r)
	case *pb.PutRequest:
		return state.ValidatePut(r)
	case *pb.DeleteRangeRequest:
		return state.ValidateDelete(r)
	case *pb.TxnRequest:
		return state.ValidateTxn(r, a.opts.MaxTxnOps)
	}
	return nil
}

func (r rule) needFor(request proto.Message) need {
	if r.need != needRootToChange {
		return r.need
	}
	if listsAlarms(request) {
		return needIdentity
	}
	return needRoot
}

func listsAlarms(request proto.Message) bool {
	alarm, ok := request.(*pb.AlarmRequest)
	return ok && alarm.Action == pb.AlarmRequest_GET
}

func (c *call) meets(needed need, state *auth.State) error {
	switch {
	case c.session.badToken && state.Enabled():
		return auth.ErrInvalidToken
	case needed == needNoBadToken && c.caller == nil:
		return nil
	case needed == needRoot:
		return state.RequireRoot(c.caller)
	}
	return state.Identify(c.caller)
}

// identify sets the caller from the call's token or, if it has none, from its certificate. It does so while auth is
// off too, since auth may be on by the time that the request has its turn.
func (a *access) identify(c *call) error {
	text := c.metadata(rpctypes.TokenFieldNameGRPC)
	if text == "" {
		text = c.metadata(rpctypes.TokenFieldNameSwagger)
	}
	if text == "" {
		if certificate := c.certificate(); certificate != nil && a.opts.ClientCertAuth {
			c.caller = &command.Caller{Proof: command.Caller_CERTIFICATE, User: certificate.Subject.CommonName}
		}
		return nil
	}
	proof, err := a.tokens.Verify(c, strings.TrimPrefix(text, "Bearer "))
	if errors.Is(err, auth.ErrInvalidToken) {
		c.session.badToken = true
		return nil
	}
	if err != nil {
		return err
	}
	c.caller, c.session.proof = proof.Caller, proof
	if c.open != nil {
		c.session.release = a.tokens.Hold(proof, func() { a.streams.endOne(c, auth.ErrInvalidToken) })
	}
	return nil
}

// loggedCaller returns the caller as the log may hold it.
func (c *call) loggedCaller() *command.Caller {
	if c.session.proof == nil {
		return c.caller
	}
	return c.caller.At(c.server.level())
}

// identity returns the caller of an open stream: the one that it opened with, however old its token is by now.
func (a *access) identity(c *call) (*command.Caller, error) {
	if c.session.badToken && a.authState().Enabled() {
		return nil, auth.ErrInvalidToken
	}
	return c.caller, nil
}

// finish is called once at the end of every call.
func (a *access) finish(c *call, request proto.Message, err error) {
	if c.session.release != nil {
		c.session.release()
	}
	if a.opts.Audit != nil {
		a.auditCall(c, request, err)
	}
}
