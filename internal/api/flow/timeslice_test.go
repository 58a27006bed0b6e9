package flow

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestWorkYieldsOnceForEachTimeslice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log []string
		s := &timeslicer{yield: func() { log = append(log, "yield") }}
		for _, took := range []time.Duration{timeslice / 2, timeslice / 2, 5 * timeslice, 0, 0} {
			end := s.begin()
			time.Sleep(took)
			log = append(log, "work")
			end()
			time.Sleep(time.Second)
		}
		if got, want := strings.Join(log, " "), "work work yield work yield work work"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestNoWorkPassesOneThatYields(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		polled, begun := make(chan struct{}), make(chan struct{}, 2)
		s := &timeslicer{yield: func() { <-polled }}
		end := s.begin()
		time.Sleep(timeslice)
		end()
		for range cap(begun) {
			go func() {
				defer s.begin()()
				begun <- struct{}{}
			}()
			synctest.Wait()
		}
		early := len(begun)
		close(polled)
		if synctest.Wait(); early != 0 || len(begun) != cap(begun) {
			t.Errorf("%d began before the poll, and %d after it", early, len(begun))
		}
	})
}
