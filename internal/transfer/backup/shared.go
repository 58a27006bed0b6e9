package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/net/peer"
)

const (
	methodHas = "backup.has"
	// askTimeout bounds that call.
	askTimeout = 3 * time.Second
)

// Peers carries calls between members.
type Peers interface {
	Handle(method string, fn peer.Method)
	Call(ctx context.Context, to uint64, method string, req []byte) (io.ReadCloser, error)
}

// answerHas tells a leader whether this member's location has a file.
func (s *Scheduler) answerHas(ctx context.Context, _ uint64, name []byte, reply io.Writer) error {
	if _, ours := parseName(string(name)); !ours {
		return errors.New("that is not the name of a backup")
	}
	has, err := s.opts.Store.has(ctx, string(name))
	if err != nil {
		return err
	}
	s.apart.Store(!has)
	_, err = io.WriteString(reply, strconv.FormatBool(has))
	return err
}

// checkShared reports the members whose location lacks a file that this one's has. One that cannot say is passed over.
func (s *Scheduler) checkShared(ctx context.Context, own Writer, f File) {
	if s.opts.Peers == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	lacking := make([]string, len(own.Members))
	var asking sync.WaitGroup
	for i, m := range own.Members {
		if m.ID == own.MemberID {
			continue
		}
		asking.Go(func() {
			if body, err := s.opts.Peers.Call(ctx, m.ID, methodHas, []byte(f.Name)); err == nil {
				defer body.Close()
				if answer, _ := io.ReadAll(io.LimitReader(body, 8)); string(answer) == "false" {
					lacking[i] = strconv.Quote(m.Name)
				}
			}
		})
	}
	asking.Wait()
	var err error
	if lacking = slices.DeleteFunc(lacking, func(name string) bool { return name == "" }); len(lacking) > 0 {
		if has, _ := s.opts.Store.has(ctx, f.Name); has {
			err = fmt.Errorf("--backup-url is not shared with %s, so each location has only what was written while its member led: "+
				"give all members one shared directory, or an s3:// URL", strings.Join(lacking, " and "))
		}
	}
	s.board.report(sharing, err)
}
