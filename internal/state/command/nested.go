package command

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// NestedFields yields the length-delimited fields of an encoded message.
func NestedFields(b []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for len(b) > 0 {
			field, kind, n := protowire.ConsumeField(b)
			if n < 0 {
				return
			}
			if kind == protowire.BytesType {
				_, _, tag := protowire.ConsumeTag(b)
				if value, _ := protowire.ConsumeBytes(b[tag:]); !yield(field, value) {
					return
				}
			}
			b = b[n:]
		}
	}
}
