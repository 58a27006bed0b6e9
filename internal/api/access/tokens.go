package access

import (
	"context"
	"io"
	"log/slog"

	"github.com/quoinkv/quoin/internal/api/access/token"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
)

// tokenTable names the table of token deadlines, as a call between members and as a file.
const tokenTable = "tokens"

// maxTokenTableBytes is well above the size of a full table.
const maxTokenTableBytes = 64 << 20

// NewTokens starts a member's token authority. linearize is given the context of a call, and applies the server's
// deadline, so that a call whose token is known already need set up none.
func NewTokens(method token.Method, m *member.Member, linearize func(context.Context) error, log *slog.Logger) *token.Authority {
	return token.New(method, tokenHost{m, linearize}, log)
}

// tokenHost is a member as token.Host.
type tokenHost struct {
	*member.Member
	linearize func(context.Context) error
}

func (h tokenHost) ClusterID() uint64 { return h.Status().ClusterID }

func (h tokenHost) Auth() (*auth.State, uint64) {
	view := h.View()
	defer view.Release()
	return view.Auth(), view.Index()
}

func (h tokenHost) Linearize(ctx context.Context) error { return h.linearize(ctx) }

func (h tokenHost) ChangeAuth(ctx context.Context, change *command.AuthChange) error {
	_, err := h.Propose(ctx, &command.Command{Caller: command.Internal(), Op: &command.Command_Auth{Auth: change}})
	return err
}

func (h tokenHost) Others() (ids []uint64, majority int) {
	voters := 0
	for _, m := range flow.Peek(h.Member, (*state.View).Cluster).Members() {
		if m.ID != h.Status().ID {
			ids = append(ids, m.ID)
		}
		if !m.Learner {
			voters++
		}
	}
	return ids, voters / 2
}

func (h tokenHost) Ask(ctx context.Context, id uint64, question []byte) ([]byte, error) {
	answer, err := h.Peers().Call(ctx, id, tokenTable, question)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	return io.ReadAll(io.LimitReader(answer, maxTokenTableBytes))
}

func (h tokenHost) Answer(answer func(question []byte) ([]byte, error)) {
	h.Peers().Handle(tokenTable, func(_ context.Context, _ uint64, question []byte, reply io.Writer) error {
		data, err := answer(question)
		if err == nil {
			_, err = reply.Write(data)
		}
		return err
	})
}

func (h tokenHost) Load() ([]byte, error)  { return h.Dir().LoadLocal(tokenTable) }
func (h tokenHost) Save(data []byte) error { return h.Dir().SaveLocal(tokenTable, data) }
