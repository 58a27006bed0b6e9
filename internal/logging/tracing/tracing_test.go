package tracing

import (
	"log/slog"
	"net"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/goleak"
	"google.golang.org/grpc/metadata"

	"github.com/quoinkv/quoin/internal/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// startUnheard returns a Tracer whose collector takes connections and never answers.
func startUnheard(t *testing.T, rate int, log *slog.Logger) *Tracer {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { silent.Close() })
	cfg := config.Default()
	cfg.EnableTracing, cfg.TracingAddress, cfg.TracingSamplingRate = true, silent.Addr().String(), rate
	tracer, err := New(cfg, log, nil)
	if err != nil {
		t.Fatal(err)
	}
	return tracer
}

func TestOffAllocatesNothing(t *testing.T) {
	tracer, err := New(config.Default(), nil, nil)
	if tracer != nil || err != nil {
		t.Fatal(tracer, err)
	}
	defer tracer.Close()
	ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"))
	if n := testing.AllocsPerRun(100, func() { tracer.Start(ctx, "/etcdserverpb.KV/Range").Finished(Read, time.Second) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestTheRateIsPerMillion(t *testing.T) {
	tracer := startUnheard(t, 250_000, slog.New(slog.DiscardHandler))
	defer tracer.Close()
	sampled := 0
	for range 8000 {
		if tracer.Start(t.Context(), "/a/b") != nil {
			sampled++
		}
	}
	if sampled < 1600 || sampled > 2400 { // ten standard deviations
		t.Errorf("%d of 8000 were sampled", sampled)
	}
}

func TestASilentCollectorBlocksNothingAndHoldsLittle(t *testing.T) {
	var log strings.Builder
	tracer := startUnheard(t, config.MaxSamplingRate, slog.New(slog.NewTextHandler(&log, nil)))
	heapAfter := func(calls int) int64 {
		for range calls {
			span := tracer.Start(t.Context(), "/a/b")
			for range 2 * maxStages {
				span.Finished(Read, time.Millisecond)
			}
			span.End(Outcome{})
		}
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	full := heapAfter(500)
	if grown := heapAfter(2500) - full; grown > 8<<20 { // to keep them all would take over 30 MiB
		t.Errorf("the heap grew by %d bytes", grown)
	}
	tracer.Close()
	if ended := testutil.ToFloat64(tracer.ended); ended != 3000*(maxStages+1) || !strings.Contains(log.String(), "does not take spans") {
		t.Errorf("%v spans ended, and the log is %q", ended, &log)
	}
}
