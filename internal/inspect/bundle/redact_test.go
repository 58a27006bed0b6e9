package bundle

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestText(t *testing.T) {
	r := Redactor{Names: []string{"m1"}}
	for _, c := range []struct{ text, want string }{
		{text: "dial tcp 10.0.0.1:2380: connect: connection refused"},
		{text: `member "m1" (8e9e05c52164694d) does not answer at https://10.0.0.1:2380`},
		{text: "its running digest differs from that of a quorum"},
		{text: "the Raft log is damaged at offset 4096 of 0000000000000001.log"},
		{`auth row "SECRET": bad`, "auth row (hidden): bad"},
		{`context:"a\"SECRET" and "SECRET`, "context:(hidden) and (hidden)"},
		{`Get "https://10.0.0.1:2380/join?proof=SECRET": EOF`, `Get "https://10.0.0.1:2380": EOF`},
		{`Get "https://me:123/SECRET@host": EOF`, "Get (hidden): EOF"},
		{"s3://id:SE/CR@ET@bucket/a?key=SECRET is gone", "s3://(hidden)@bucket/a?(hidden) is gone"},
		{"at root:SECRET@10.0.0.1:2379", "at (hidden)@10.0.0.1:2379"},
		{"https://SECRET@host", "https://(hidden)@host"},
		{"index 7, hash 3735928559, auth hash 305419896", "index 7, hash (hidden), auth hash (hidden)"},
		{"fenced at index 9: its state on disk is damaged (row SECRET: checksum mismatch ab != cd); stop it", "fenced at index 9: its state on disk is damaged (hidden) checksum mismatch"},
		{"read: the stored state is damaged: record\nSECRET", "read: the stored state is damaged: (hidden)"},
		{"flush: pebble/table: SECRET: input/output error", "flush: pebble/table: (hidden) input/output error"},
		{"write s3://bucket/full: AccessDenied: for SECRET", "write s3://bucket/full: (hidden) AccessDenied"},
		{"odd \xff", "odd ?"},
	} {
		if got, want := r.Text(c.text), cmp.Or(c.want, c.text); got != want {
			t.Errorf("%s\n got %s\nwant %s", c.text, got, want)
		}
	}
}

func TestAPanicIsLoggedWithoutItsValues(t *testing.T) {
	record := slog.NewRecord(time.Now(), slog.LevelError, "a call panicked", 0)
	record.Add("cause", "SECRET", "stack", "kv.(*View).Get(0xc000, {0x53, 0x45})\n\tkv/view.go:12 +0x1d\n")
	var out strings.Builder
	if err := (Redactor{}).WriteLog(&out, []slog.Record{record}); err != nil {
		t.Fatal(err)
	}
	if want := `"cause":"(hidden)","stack":"kv.(*View).Get(...)\n\tkv/view.go:12 +0x1d\n"`; !strings.Contains(out.String(), want) {
		t.Error(out.String())
	}
}

func TestAStuckFileIsGivenUpAndHoldsOneGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			c       Collector
			started atomic.Int32
		)
		release := make(chan struct{})
		stuck := part{"stuck", func(io.Writer) error { started.Add(1); <-release; return nil }}
		for range 3 {
			ctx, cancel := context.WithTimeout(t.Context(), Timeout)
			if _, err := c.make(ctx, stuck); err == nil || started.Load() != 1 {
				t.Errorf("%v, after %d starts", err, started.Load())
			}
			cancel()
		}
		if _, err := c.make(t.Context(), part{"other", func(io.Writer) error { return nil }}); err != nil {
			t.Error(err)
		}
		close(release)
	})
}
