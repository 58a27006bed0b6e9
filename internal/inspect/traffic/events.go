package traffic

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quoinkv/quoin/internal/state/command"
)

// The way from a WatchResponse to the key of each event.
const (
	fieldEvents protowire.Number = 11
	fieldKV     protowire.Number = 2
	fieldKey    protowire.Number = 1
)

// RecordEvents counts the events in an encoded WatchResponse, each under its own key. A member never has them decoded,
// and they are looked into only while somebody observes.
func (m *Meter) RecordEvents(client string, response []byte) {
	for _, o := range m.observing() {
		for event := range fields(response, fieldEvents) {
			for kv := range fields(event, fieldKV) {
				for key := range fields(kv, fieldKey) {
					o.record(client, key, &Row{Events: 1, TrafficBytes: uint64(len(event))})
				}
			}
		}
	}
}

// fields yields the contents of a message's length-delimited fields that have one number.
func fields(message []byte, want protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for number, content := range command.NestedFields(message) {
			if number == want && !yield(content) {
				return
			}
		}
	}
}
