package watch

import "github.com/quoinkv/quoin/internal/state"

// RequestProgress asks for a progress notification, which Next gives once the events up to the view's revision are
// out. It is one reply for the whole stream if that is true of every watch, and else one for each that it is true of.
func (s *Stream) RequestProgress(view *state.View) {
	s.progressAsked, s.progressAt = true, view.Revision()
}

// EndInterval ends one interval of periodic progress notifications. Next gives one to each watch that asked for them
// and had no event in the interval.
func (s *Stream) EndInterval(view *state.View) {
	s.notifyDue, s.progressAt = true, view.Revision()
}

func (s *Stream) reportProgress(view *state.View, batch *Batch) {
	asked, due := s.progressAsked, s.notifyDue
	if (!asked && !due) || s.next <= s.progressAt {
		return
	}
	s.progressAsked, s.notifyDue = false, false

	revision := min(s.next-1, view.Revision())
	// A client resumes from a notification's revision, so one below the watch's start would bring it earlier events.
	reached := func(w *watch) bool { return !w.lagging && w.floor <= revision }
	if asked && s.all(reached) {
		batch.Responses = append(batch.Responses, Response{WatchID: NoID, Revision: revision})
		if asked = false; !due {
			return
		}
	}
	for _, w := range s.inOrder() {
		if reached(w) && (asked || (due && w.notify && w.quiet)) {
			batch.Responses = append(batch.Responses, Response{WatchID: w.id, Revision: revision})
		}
		w.quiet = w.quiet || due
	}
}

func (s *Stream) all(holds func(*watch) bool) bool {
	for _, w := range s.watches {
		if !holds(w) {
			return false
		}
	}
	return true
}
