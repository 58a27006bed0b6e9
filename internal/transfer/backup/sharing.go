package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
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

// sharingCheck finds members whose --backup-url is not the leader's location, such as a directory on each one's own disk.
type sharingCheck struct {
	peers Peers
	store Store
	// lacksFile is set when a leader has asked for a file that this member's location lacks.
	lacksFile atomic.Bool
}

func newSharingCheck(peers Peers, store Store) *sharingCheck {
	c := &sharingCheck{peers: peers, store: store}
	if peers != nil {
		peers.Handle(methodHas, c.answer)
	}
	return c
}

// answer tells a leader whether this member's location has a file.
func (c *sharingCheck) answer(ctx context.Context, _ uint64, name []byte, reply io.Writer) error {
	if !isBackupName(string(name)) {
		return errors.New("that is not the name of a backup")
	}
	has, err := c.store.has(ctx, string(name))
	if err != nil {
		return err
	}
	c.lacksFile.Store(!has)
	_, err = io.WriteString(reply, strconv.FormatBool(has))
	return err
}

// check fails if another member's location lacks a file that this one's has. A member that does not answer is skipped.
func (c *sharingCheck) check(ctx context.Context, own Writer, f File) error {
	lacking := poll.All(ctx, askTimeout, own.Members, func(ctx context.Context, m cluster.Member) string {
		if c.peers == nil || m.ID == own.MemberID {
			return ""
		}
		if body, err := c.peers.Call(ctx, m.ID, methodHas, []byte(f.Name)); err == nil {
			defer body.Close()
			if answer, _ := io.ReadAll(io.LimitReader(body, 8)); string(answer) == "false" {
				return strconv.Quote(m.Name)
			}
		}
		return ""
	})
	if lacking = slices.DeleteFunc(lacking, func(name string) bool { return name == "" }); len(lacking) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if has, _ := c.store.has(ctx, f.Name); !has {
		return nil
	}
	return fmt.Errorf("--backup-url is not shared with %s, so each location has only what was written while its member led: "+
		"give all members one shared directory, or an s3:// URL", strings.Join(lacking, " and "))
}
