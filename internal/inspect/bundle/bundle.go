// Package bundle makes a member's files for a bug report, and decides what those may hold.
//
// They hold no value, key name, user name, digest or secret. Nothing here reads the store's rows, the environment, or a
// file's content, and all free text goes through a [Redactor]. A member may be stuck when it is asked, so each file
// is made by itself and is waited for only so long.
package bundle

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"golang.org/x/sync/singleflight"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/poll"
)

const (
	// Timeout is how long the files may take, beside the CPU profile's own time.
	Timeout = 10 * time.Second
	// MaxBytes bounds a member's files together.
	MaxBytes     = 8 * maxFileBytes
	maxFileBytes = 8 << 20
)

// Source is the parts of a member that its files tell of.
type Source struct {
	Config  config.Config
	Member  *member.Member
	Log     *logging.Log
	Metrics prometheus.Gatherer
}

// File is one file, or why it could not be made.
type File struct {
	Name  string
	Data  []byte
	Error string
}

// Collector makes a member's files. It must be closed before the member is.
type Collector struct {
	Source

	// making lets callers share a file, so that one which is stuck holds one goroutine however often it is asked for.
	making singleflight.Group
	// busy is held for reading while a file is made.
	busy   sync.RWMutex
	closed bool
}

type part struct {
	name  string
	write func(io.Writer) error
}

// Collect returns the files, with a CPU profile of that length unless it is zero. Its texts may quote the members' names.
func (c *Collector) Collect(ctx context.Context, names []string, cpu time.Duration) []File {
	r := Redactor{Names: names}
	parts := []part{
		{"process.json", asJSON(describeProcess)},
		{"settings.json", asJSON(func() ([]setting, error) { return settingsOf(c.Config), nil })},
		{"raft.json", asJSON(func() (raftView, error) { return viewRaft(c.Member, r) })},
		{"disk.json", asJSON(func() ([]diskFile, error) { return listFiles(c.Config) })},
		{"metrics.txt", c.writeMetrics},
		{"log.jsonl", func(w io.Writer) error { return r.WriteLog(w, c.Log.Recent()) }},
		// Level 2 would print each call's arguments, among which may be the bytes of a key.
		{"goroutines.txt", func(w io.Writer) error { return pprof.Lookup("goroutine").WriteTo(w, 1) }},
		{"heap.pprof", func(w io.Writer) error { return pprof.Lookup("heap").WriteTo(w, 0) }},
	}
	if cpu > 0 {
		parts = append(parts, part{"cpu.pprof", func(w io.Writer) error { return profileCPU(ctx, w, cpu) }})
	}
	return poll.All(ctx, Timeout+cpu, parts, func(ctx context.Context, p part) File {
		data, err := c.make(ctx, p)
		if err != nil {
			return File{Name: p.name, Error: r.Text(err.Error())}
		}
		return File{Name: p.name, Data: data}
	})
}

func (c *Collector) make(ctx context.Context, p part) ([]byte, error) {
	made := c.making.DoChan(p.name, func() (any, error) {
		c.busy.RLock()
		defer c.busy.RUnlock()
		if c.closed {
			return nil, member.ErrStopped
		}
		var out bytes.Buffer
		err := p.write(&out)
		if out.Len() > maxFileBytes {
			err = fmt.Errorf("it has %d bytes, and the limit is %d", out.Len(), maxFileBytes)
		}
		return out.Bytes(), err
	})
	select {
	case result := <-made:
		data, _ := result.Val.([]byte)
		return data, result.Err
	case <-ctx.Done():
		return nil, errors.New("the member did not make it in time; goroutines.txt may show what it waits for")
	}
}

// Close waits for the files that are being made.
func (c *Collector) Close() {
	c.busy.Lock()
	defer c.busy.Unlock()
	c.closed = true
}

func asJSON[T any](get func() (T, error)) func(io.Writer) error {
	return func(w io.Writer) error {
		value, err := get()
		if err != nil {
			return err
		}
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
}

func (c *Collector) writeMetrics(w io.Writer) error {
	families, err := c.Metrics.Gather()
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return err
}

func profileCPU(ctx context.Context, w io.Writer, lasts time.Duration) error {
	if err := pprof.StartCPUProfile(w); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	return poll.Pause(ctx, lasts)
}
