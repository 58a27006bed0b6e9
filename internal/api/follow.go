package api

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/watch"
)

// follow watches keys on a call's behalf, and gives each event to visit until that returns false or an error.
// It fails with kv.ErrCompacted if it has missed events.
func (s *Server) follow(c *call, visit func(*mvccpb.Event) (bool, error), watches ...*pb.WatchCreateRequest) error {
	woken := newNudge()
	stream := s.watches.Open(woken.send)
	defer stream.Close()
	if err := s.createAll(c, stream, watches); err != nil {
		return err
	}
	for need := 0; ; {
		view := s.member.View()
		batch, err := nextBatch(stream, view, max(need, freeBatchBytes))
		view.Release()
		if err != nil {
			return err
		}
		for i := range batch.Responses {
			if more, err := visitEvents(&batch.Responses[i], visit); err != nil || !more {
				return err
			}
		}
		if need = batch.Need; batch.More {
			woken.send()
		}
		select {
		case <-woken:
		case <-c.Done():
			return c.Err()
		}
	}
}

func (s *Server) createAll(c *call, stream *watch.Stream, watches []*pb.WatchCreateRequest) error {
	view := s.member.View()
	defer view.Release()
	defer s.watches.created.send()
	for _, r := range watches {
		if reply := stream.Create(view, c.caller, r); reply.Err != nil {
			return reply.Err
		}
	}
	return nil
}

func visitEvents(r *watch.Response, visit func(*mvccpb.Event) (bool, error)) (more bool, err error) {
	switch {
	case r.Err != nil:
		return false, r.Err
	case r.Canceled:
		return false, kv.ErrCompacted
	}
	decoded, err := r.Decode()
	if err != nil {
		return false, err
	}
	for _, event := range decoded.Events {
		if more, err := visit(event); err != nil || !more {
			return false, err
		}
	}
	return true, nil
}
