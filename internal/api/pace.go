package api

import (
	"context"
	"time"

	"github.com/quoinkv/quoin/internal/api/fair"
)

// Guesses at the time that work takes, from the benchmarks in docs/performance.md. That of a written byte includes the
// disk's, which the pacer does not measure.
const (
	readCost        = 25 * time.Microsecond
	writeCost       = 50 * time.Microsecond
	visitCost       = 40 * time.Nanosecond
	writtenByteCost = 20 * time.Nanosecond
	repliedByteCost = 2 * time.Nanosecond
)

// maxReadCost bounds what a short read is charged for the time that it took, most of which may have been a wait.
const maxReadCost = 2 * time.Millisecond

func (c *call) work(lane fair.Lane, cost time.Duration) fair.Work {
	return fair.Work{Client: c.client(), Lane: lane, Began: c.started, Cost: cost, Bytes: callBytes + c.received}
}

func (c *call) reading() fair.Work { return c.work(fair.Reads, readCost) }

func (c *call) writing() fair.Work {
	return c.work(fair.Writes, writeCost+time.Duration(c.received)*writtenByteCost)
}

func (c *call) repeating() fair.Work {
	return c.work(fair.Writes, time.Duration(c.repeated)*writtenByteCost)
}

func (c *call) scanning(keys int64) fair.Work {
	return c.work(fair.Scans, time.Duration(keys)*visitCost)
}

func (c *call) replying(bytes int) fair.Work {
	return c.work(fair.LargeReplies, time.Duration(bytes)*repliedByteCost)
}

// tryPace books work, if that needs no wait.
func (c *call) tryPace(work fair.Work) bool {
	return !c.server.opts.PaceFloods || c.server.budget.processors.Try(work)
}

// forcePace books work that cannot wait.
func (c *call) forcePace(work fair.Work) {
	if c.server.opts.PaceFloods && work.Cost > 0 {
		c.server.budget.processors.Force(work)
	}
}

// paceWrite waits once, before the call's first write. By a later one it holds memory, or has a place to give up.
func (c *call) paceWrite(ctx context.Context) error {
	if c.writePaced {
		return nil
	}
	err := c.pace(ctx, c.writing())
	c.writePaced = err == nil
	return err
}

// pace holds a flooder's work back while a quiet client needs the processors. The call must hold nothing that others need.
func (c *call) pace(ctx context.Context, work fair.Work) error {
	if c.tryPace(work) {
		return nil
	}
	c.server.metrics.paced.Inc()
	start := time.Now()
	err := c.server.budget.processors.Wait(ctx, work)
	c.spent.Queue += time.Since(start)
	return err
}
