package wire

import (
	"context"

	"google.golang.org/grpc/metadata"
)

// Metadata returns the first value that a call has for a key, or "". Keys are lowercase, as HTTP/2 has them.
func Metadata(ctx context.Context, key string) string {
	// gRPC's accessors copy what they find, and go through all of the metadata for a key that it lacks.
	md, ok := ctx.Value(incomingKey).(metadata.MD)
	values := md[key]
	if !ok {
		values = metadata.ValueFromIncomingContext(ctx, key)
	}
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

// incomingKey is the key under which a context has gRPC's incoming metadata.
var incomingKey = func() any {
	asked := keyRecorder{Context: context.Background()}
	metadata.FromIncomingContext(&asked)
	return asked.key
}()

// keyRecorder is a context that notes which value it is asked for.
type keyRecorder struct {
	context.Context
	key any
}

func (r *keyRecorder) Value(key any) any {
	r.key = key
	return nil
}
