// Package control is what members say to each other outside Raft: how each stands, and questions about leases
// and lost entries.
package control

//go:generate go run ../../tools/protogen control.proto

// A message holds at most this many lease questions and answers.
const maxItems = 4096

// Envelope is a message and the member that it is for.
type Envelope struct {
	To      uint64
	Message *Message
}

// Outbox gathers what is to be said to each member into as few messages as it can.
type Outbox []Envelope

// To returns a message for a member that has room for one more item.
func (o *Outbox) To(member uint64) *Message {
	for i := len(*o) - 1; i >= 0; i-- {
		if e := (*o)[i]; e.To == member && len(e.Message.LeaseQuestions)+len(e.Message.LeaseAnswers) < maxItems {
			return e.Message
		}
	}
	m := &Message{}
	*o = append(*o, Envelope{member, m})
	return m
}
