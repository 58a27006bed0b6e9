//go:build !unix

package flow

import "runtime"

// yielder gives way only to goroutines that are ready to run, since Go polls no pipes here.
type yielder struct{}

// newYielder never fails.
func newYielder() (*yielder, error) { return new(yielder), nil }

// yield lets other goroutines run.
func (*yielder) yield() { runtime.Gosched() }

// Close does nothing.
func (*yielder) Close() {}
