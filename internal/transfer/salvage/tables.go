package salvage

import (
	"crypto/rand"
	"errors"
	"slices"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// rowsByTable is a pebblestore.Reader of rows in memory.
type rowsByTable map[pebblestore.Table][]pebblestore.Row

func (rows rowsByTable) Scan(t pebblestore.Table, fn func(key, value []byte) error) error {
	for _, row := range rows[t] {
		if err := fn(row.Key, row.Value); err != nil {
			return err
		}
	}
	return nil
}

// smallTables is what is left of them.
type smallTables struct {
	// certain lacks the rows of all that a damaged block may have replaced.
	all, certain rowsByTable
	damaged      map[pebblestore.Table]bool
	cluster      *cluster.State
}

func readSmallTables(remains *pebblestore.Remains, which ...pebblestore.Table) (s smallTables, err error) {
	s = smallTables{all: rowsByTable{}, certain: rowsByTable{}, damaged: map[pebblestore.Table]bool{}}
	for _, t := range which {
		for row, err := range remains.Rows(t) {
			if err != nil {
				return s, err
			}
			if s.all[t] = append(s.all[t], row); !row.Doubtful {
				s.certain[t] = append(s.certain[t], row)
			}
		}
		holes, err := remains.Holes(t)
		if err != nil {
			return s, err
		}
		s.damaged[t] = len(holes) > 0 && (t != pebblestore.History || !historyIsWhole(s.certain))
	}
	if s.cluster, err = cluster.Load(s.all); err == nil && len(s.cluster.Members()) == 0 {
		for _, t := range which { // the file that had the members had the first rows of all
			s.damaged[t] = s.damaged[t] || t == pebblestore.Cluster || remains.Unlisted
		}
	}
	return s, err
}

// historyIsWhole reports whether the one row that a state needs of that table is there.
func historyIsWhole(rows rowsByTable) bool {
	c, err := cluster.Load(rowsByTable{pebblestore.History: rows[pebblestore.History]})
	return err == nil && (c.History() != nil || c.Mixed())
}

func (s smallTables) anyDamaged() bool {
	return slices.ContainsFunc(pebblestore.SmallTables[:], func(t pebblestore.Table) bool { return s.damaged[t] })
}

// readTables reads all but the keyspace, and finds where the state stood.
func (r *run) readTables() (err error) {
	if r.tables, err = readSmallTables(r.remains, pebblestore.SmallTables[:]...); err != nil {
		return err
	}
	if level := r.tables.cluster.Level(); level > r.Storage.State.MaxLevel {
		return &command.UnreadableError{Level: level, Max: r.Storage.State.MaxLevel}
	}
	if r.ring, err = keyring.Load(r.tables.all, r.Storage.State.KeyFile); errors.Is(err, keyring.ErrWrongKey) && r.Storage.State.KeyFile != nil {
		r.ring, err = keyring.Load(r.tables.certain, r.Storage.State.KeyFile) // an old row may be wrapped by an old key
	}
	if err != nil {
		return err
	}
	at, certain, err := r.remains.Position()
	if err != nil {
		return err
	}
	if err := r.followLog(at, certain); err != nil {
		return err
	}
	row, err := r.remains.Only(pebblestore.Revisions)
	r.revision, r.compacted, r.placed = kv.ParseRevisions(row)
	r.at = at
	if !r.placed || !certain || r.behind {
		r.unplace()
	}
	return err
}

// followLog chooses the entries that follow the rows.
func (r *run) followLog(at pebblestore.Position, certain bool) (err error) {
	if certain {
		err = r.files.Follow(raftlog.Position{Index: at.Index, Term: at.Term})
	} else {
		r.behind = r.files.FollowAny()
	}
	r.base, r.last = r.files.Bounds()
	r.lost = r.files.Lost()
	if r.behind {
		r.note("The Raft log is damaged, and has no entry before %d. The state may have lacked some of those.", r.base.Index+1)
	} else if r.behind = certain && at.Index < r.base.Index; r.behind {
		r.note("The state ends at entry %d, and the Raft log begins only with entry %d.", at.Index, r.base.Index+1)
		return nil
	}
	return err
}

// unplace gives up the state's own record of where it stands. The leases and the users may then be of another moment
// than the keys.
func (r *run) unplace() {
	r.at, r.placed = pebblestore.Position{}, false
	r.tables.damaged[pebblestore.Auth], r.tables.damaged[pebblestore.Leases] = true, true
}

// self returns this member, as far as the state knows it.
func (r *run) self() cluster.Member {
	id := r.files.Identity()
	if m, listed := r.tables.cluster.Member(id.MemberID); listed {
		return m
	}
	return cluster.Member{ID: id.MemberID, Name: r.Name, PeerURLs: r.PeerURLs, Incarnation: id.Incarnation}
}

// history returns the history that the old state belongs to, or nil.
func (r *run) history() *command.History {
	if h := r.tables.cluster.History(); h != nil && !r.tables.damaged[pebblestore.History] {
		return h
	}
	return r.origin
}

func (r *run) copyTable(batch *pebblestore.Batch, t pebblestore.Table) {
	for _, row := range r.tables.certain[t] {
		batch.Set(t, row.Key, row.Value)
	}
}

// writeKeyring returns the keyring that encrypts the new state.
func (r *run) writeKeyring(batch *pebblestore.Batch) (*keyring.State, error) {
	if !r.tables.damaged[pebblestore.Keyring] {
		r.copyTable(batch, pebblestore.Keyring)
		return r.ring, nil
	}
	r.tables.damaged[pebblestore.Auth] = true // its rows are encrypted
	if r.Storage.State.KeyFile == nil || r.Storage.State.MaxLevel < command.KeyringLevel {
		return nil, nil
	}
	r.note("The keyring is damaged, so all data is encrypted with a new data key.")
	return keyring.Found(batch, r.Storage.State.KeyFile, []byte(rand.Text()))
}

// writeTables writes the small tables other than the keyring.
func (r *run) writeTables(batch *pebblestore.Batch, ring *keyring.State, keys *keyspace) error {
	r.copyTable(batch, pebblestore.History)
	level, self := r.levelReached(ring), r.self()
	if r.tables.damaged[pebblestore.Cluster] || level > r.tables.cluster.Level() {
		self.Learner = false
		cluster.Found(batch, []cluster.Member{self}, level)
		r.note("The list of members is made anew, with only this one: %q at %q.", self.Name, self.PeerURLs)
	} else {
		r.copyTable(batch, pebblestore.Cluster)
	}
	if err := r.writeQuotas(batch, level); err != nil {
		return err
	}
	if r.tables.damaged[pebblestore.Leases] {
		if err := r.writeLeases(batch, keys); err != nil {
			return err
		}
	} else {
		r.copyTable(batch, pebblestore.Leases)
	}
	if r.tables.damaged[pebblestore.Auth] {
		return r.writeAuth(ring.Writer(batch))
	}
	r.copyTable(batch, pebblestore.Auth)
	return nil
}

// levelReached returns the highest level that the cluster is known to have had, where the rows stand.
func (r *run) levelReached(ring *keyring.State) command.Level {
	level := r.tables.cluster.Level()
	if !r.tables.anyDamaged() {
		return level
	}
	if ring.Active() {
		level = max(level, command.KeyringLevel)
	}
	if r.tables.cluster.History() != nil || r.backups != nil && r.backups.Last.History.GetId() != 0 {
		level = max(level, command.HistoryLevel)
	}
	for _, e := range r.log {
		if r.tables.damaged[pebblestore.Cluster] || e.index <= r.at.Index {
			level = max(level, e.header.Level)
		}
	}
	return level
}
