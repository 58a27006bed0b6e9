package api

import (
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/command"
)

// access decides who is calling. It accepts no proof of identity, so with auth on it refuses every call.
type access struct{ server *Server }

// session is what access keeps for one call.
type session struct{}

func newAccess(s *Server) *access { return &access{s} }

func (a *access) admit(c *call, _ proto.Message) error {
	view := a.server.member.View()
	defer view.Release()
	return view.Auth().Identify(c.caller)
}

func (a *access) identity(c *call) (*command.Caller, error) { return c.caller, nil }
func (a *access) finish(*call, proto.Message, error)        {}
func (a *access) refused(*call, []byte, []byte, error)      {}
func (a *access) close()                                    {}
