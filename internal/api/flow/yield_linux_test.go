package flow

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func openYielder(t *testing.T) *yielder {
	y, err := newYielder()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(y.Close)
	return y
}

// A pipe stands for the socket: what is written to it has arrived when the write returns.
func TestARequestThatHasArrivedGoesBeforeWorkThatYields(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	y := openYielder(t)
	socket, client, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan struct{}, 1)
	var reader sync.WaitGroup
	reader.Go(func() {
		defer socket.Close()
		for {
			if _, err := socket.Read(make([]byte, 1)); err != nil {
				return
			}
			served <- struct{}{}
		}
	})
	defer reader.Wait()
	defer client.Close()

	// The runtime may preempt the reader, or pass it over for its global queue. With Gosched alone nearly all are late.
	const requests = 200
	late := 0
	for range requests {
		if _, err := client.Write([]byte{0}); err != nil {
			t.Fatal(err)
		}
		if y.yield(); len(served) == 0 {
			late++
		}
		<-served // or one pause of the reader's thread would make all the later requests late too
	}
	if late > requests/4 {
		t.Errorf("%d of %d requests were still unread after a yield", late, requests)
	}
}

func TestEveryYieldReturnsWhileOthersYieldOrClose(t *testing.T) {
	const callers, each = 8, 200
	y := openYielder(t)
	var returned atomic.Int32
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for range each {
				if y.yield(); returned.Add(1) == callers*each/2 {
					y.Close()
				}
			}
		})
	}
	if all.Wait(); returned.Load() != callers*each {
		t.Errorf("%d yields returned", returned.Load())
	}
}
