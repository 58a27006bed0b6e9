package dispatch

import (
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/logging/tracing"
)

// endSpan ends the call's span, if it has one. err is what the client is told.
func (c *call) endSpan(err error) {
	if c.Flow.Span != nil {
		c.Flow.Span.End(tracing.Outcome{
			Code: status.Code(err), ClientHost: c.Wire.Conn.Host, RequestBytes: c.Flow.RequestBytes, ReplyBytes: c.Wire.SentBytes,
		})
	}
}
