package config

import (
	"strings"
	"testing"
)

func TestDescribeGivesWhatWasLoaded(t *testing.T) {
	for _, args := range []string{"", "--auto-compaction-retention=2h --metrics=extensive --name=a", "--auto-compaction-mode=revision --auto-compaction-retention=500"} {
		loaded := mustLoad(t, strings.Fields(args), nil)
		for i, got := range Describe(loaded.Config) {
			want := loaded.Settings[i]
			if got.Name != want.Name || got.Value != want.Value || (got.Source == SourceDefault) != (want.Source == SourceDefault) {
				t.Errorf("%s: got %v, want %v", args, got, want)
			}
		}
	}
}

func TestTracingTakesEtcdsFlags(t *testing.T) {
	for _, prefix := range []string{"--", "--experimental-"} {
		args := strings.ReplaceAll("@enable-distributed-tracing @distributed-tracing-address=otel:4317 @distributed-tracing-service-name=s "+
			"@distributed-tracing-instance-id=i @distributed-tracing-sampling-rate=100", "@", prefix)
		got := mustLoad(t, strings.Fields(args), nil)
		if c := got.Config; !c.EnableTracing || c.TracingAddress != "otel:4317" || c.TracingServiceName != "s" || c.TracingInstanceID != "i" ||
			c.TracingSamplingRate != 100 || len(got.Warnings) > 0 {
			t.Errorf("%s: got %+v", prefix, got)
		}
	}
	// etcd starts with any rate while tracing is off.
	if got := mustLoad(t, []string{"--distributed-tracing-sampling-rate=2000000"}, nil); got.Config.TracingSamplingRate != MaxSamplingRate || len(got.Warnings) != 1 {
		t.Errorf("got %d, with %q", got.Config.TracingSamplingRate, got.Warnings)
	}
}
