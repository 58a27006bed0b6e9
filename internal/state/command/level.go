package command

// Level numbers a set of commands, fields and behaviours of apply. A cluster uses a level only once every
// member has confirmed that it can run it.
type Level uint32

// The range of levels that this binary runs.
const (
	MinLevel Level = 1
	MaxLevel Level = 3
)

// MixedLevel is that of a cluster which may have etcd members. Its log holds no Entry: see package etcdlog. A cluster
// gets there only by taking over from etcd, and goes straight on to HistoryLevel or above.
const MixedLevel Level = 0

// KeyringLevel brought encryption at rest.
const KeyringLevel Level = 2

// HistoryLevel gave each history an identity.
const HistoryLevel Level = 3

// LogoutLevel put logouts into the log, and with them the login of each caller.
const LogoutLevel = HistoryLevel

// StampLevel gave each stored change its time and its user.
const StampLevel = HistoryLevel

// QuotaLevel brought quotas by prefix.
const QuotaLevel = HistoryLevel

// LevelOf returns the lowest cluster level at which c may be proposed. It is zero for one that Encode refuses.
func LevelOf(c *Command) Level {
	_, level, _ := EncodeInto(nil, c)
	return level
}
