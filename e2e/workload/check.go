package workload

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/anishathalye/porcupine"

	"github.com/quoinkv/quoin/e2e/harness"
)

type modelState struct {
	revision int64
	store    store
}

// model is the whole store and not one key at a time, because the revision
// orders writes across keys.
var model = porcupine.Model{
	Init: func() any { return modelState{revision: firstWrite - 1} },
	Step: func(state, input, _ any) (bool, any) {
		s, c := state.(modelState), input.(call)
		switch {
		case c.verb == list:
			return c.revision == s.revision && c.seen == s.store, s
		case c.verb == swap && c.swapped != (s.store[c.key] == c.expected):
			return false, s
		case c.verb == swap && !c.swapped:
			return c.revision == s.revision, s
		case c.verb == remove:
			s.store[c.key] = ""
		default:
			s.store[c.key] = c.value
		}
		s.revision++
		return c.revision == s.revision, s
	},
}

// checkLinearizable requires that each acknowledged write is in the history
// once, that nothing else is but writes whose outcome was unknown, and that
// all calls fit one order.
func checkLinearizable(calls []call, h history) error {
	written := map[string]event{} // by value
	for i, events := range h {
		if len(events) == 0 {
			return fmt.Errorf("revision %d has no event", i+firstWrite)
		}
		e := events[len(events)-1]
		if earlier, ok := written[e.value]; ok {
			return fmt.Errorf("a write was applied twice: %+v and %+v", earlier, e)
		}
		written[e.value] = e
	}

	var operations []porcupine.Operation
	for _, c := range calls {
		e, happened := written[c.value]
		delete(written, c.value)
		switch writes := c.verb == put || c.verb == remove || c.swapped; {
		case c.failed && !happened:
			continue
		case c.failed: // the history tells its outcome, but not when
			c.revision, c.swapped, c.end = e.revision, true, math.MaxInt64
		case writes != happened, happened && (e.revision != c.revision || e.key != strconv.Itoa(c.key) && c.verb != remove):
			return fmt.Errorf("the client was told %+v, and the history has %+v", c, e)
		}
		operations = append(operations, porcupine.Operation{ClientId: c.client, Input: c, Call: int64(c.start), Return: int64(c.end)})
	}
	if len(written) > 0 {
		return fmt.Errorf("nobody wrote %+v", written)
	}

	switch result, info := porcupine.CheckOperationsVerbose(model, operations, harness.Patience); result {
	case porcupine.Ok:
		return nil
	case porcupine.Illegal:
		return fmt.Errorf("the history is not linearizable: no order goes on to %+v", firstUnplaced(operations, info))
	default:
		return errors.New("the linearizability check ran out of time")
	}
}

// firstUnplaced returns the call that ends first among those left out of the longest order.
func firstUnplaced(operations []porcupine.Operation, info porcupine.LinearizationInfo) call {
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	slices.Sort(longest)
	first := call{end: math.MaxInt64}
	for i, operation := range operations {
		if _, placed := slices.BinarySearch(longest, i); !placed && operation.Input.(call).end <= first.end {
			first = operation.Input.(call)
		}
	}
	return first
}

// checkWatch requires the history from start on: in order, with no gap, no
// repeat and no split revision, and with progress that is true.
func checkWatch(start int64, replies []reply, h history) error {
	next := start
	for _, r := range replies {
		// Every revision has an event, so progress can only name the last one sent.
		if len(r.events) == 0 && r.revision != next-1 {
			return fmt.Errorf("progress to revision %d came when %d was due", r.revision, next)
		}
		for events := r.events; len(events) > 0 && next <= h.last(); next++ {
			want := h[next-firstWrite]
			if len(events) < len(want) || !slices.Equal(events[:len(want)], want) {
				return fmt.Errorf("got %+v when %+v was due", events[:min(len(events), len(want))], want)
			}
			events = events[len(want):]
		}
		if next > h.last() {
			return nil
		}
	}
	if next <= h.last() {
		return fmt.Errorf("revision %d never came", next)
	}
	return nil
}
