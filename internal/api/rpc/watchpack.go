package rpc

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/state/watch"
)

// packable returns how many of the first responses may be sent as one pack, and the room that they take. A pack is far
// smaller than a response that needs fragments.
func (w *watcher) packable(responses []watch.Response) (count, size int) {
	if w.packer == nil || len(responses) < 2 {
		return 0, 0
	}
	each := 0
	for i := range responses {
		r := &responses[i]
		if i == 0 || !r.SharesEvents(&responses[i-1]) {
			each = wire.PrefixBytes + maxHeaderFieldBytes + r.MaxSize()
		}
		if r.Err != nil || r.Large != nil || size+each > wire.MaxPackBytes {
			break
		}
		count, size = count+1, size+each
	}
	return count, size
}

// sendPack encodes a header, or events, only where they differ from those of the response before.
func (w *watcher) sendPack(header *pb.ResponseHeader, responses []watch.Response, size int) error {
	pack := w.packer.Begin(size)
	var room [maxHeaderFieldBytes]byte
	var head, events []byte
	for i := range responses {
		r := &responses[i]
		if i == 0 || r.Revision != header.Revision {
			header.Revision = r.Revision
			head = appendHeader(room[:0], header)
		}
		reply := pack.Add(func(b []byte) []byte {
			b = r.AppendScalars(append(b, head...))
			if i > 0 && r.SharesEvents(&responses[i-1]) {
				return append(b, events...)
			}
			start := len(b)
			b = r.AppendEvents(b)
			events = b[start:]
			return b
		})
		w.traffic.RecordEvents(w.call.Flow.Client, reply)
	}
	return w.packer.Send(pack)
}
