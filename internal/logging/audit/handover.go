package audit

import "strconv"

// HandOver is the event of one member giving its data to another, or refusing to. It is recorded before the first byte.
func HandOver(action string, from, to uint64, refusal error) Event {
	e := Event{Member: strconv.FormatUint(from, 16), Action: action, Target: Target{Member: strconv.FormatUint(to, 16)}, Outcome: OK}
	if refusal != nil {
		e.Outcome, e.Error = Refused, Text(refusal.Error())
	}
	return e
}
