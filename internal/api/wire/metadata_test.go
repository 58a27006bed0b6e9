package wire

import (
	"testing"

	"google.golang.org/grpc/metadata"
)

func TestMetadataIsReadWithoutACopy(t *testing.T) {
	ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("token", "first", "token", "second"))
	ctx = metadata.AppendToOutgoingContext(ctx, "other", "outgoing")
	allocations := testing.AllocsPerRun(10, func() {
		if token, other, none := Metadata(ctx, "token"), Metadata(ctx, "other"), Metadata(t.Context(), "token"); token != "first" || other+none != "" {
			t.Errorf("got %q, %q and %q", token, other, none)
		}
	})
	if allocations > 0 {
		t.Errorf("it took %v allocations", allocations)
	}
}
