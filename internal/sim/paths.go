package sim

// Path is a rare turn of events that the simulator is meant to reach.
type Path string

// The paths that runs count.
const (
	SnapshotInstalled    Path = "a snapshot was installed"
	SnapshotDuringWatch  Path = "a snapshot replaced the state under a watch"
	SnapshotDeclined     Path = "Raft declined a staged snapshot"
	CrashDuringStaging   Path = "a crash while a snapshot was staged"
	CrashDuringSwap      Path = "a crash during a swap"
	CrashDuringAppend    Path = "a crash during an append"
	CrashDuringFlush     Path = "a crash during a flush or a compaction"
	CrashDuringRecovery  Path = "a crash during recovery"
	CrashDuringRepair    Path = "a crash during a repair"
	TornTail             Path = "a torn tail was truncated"
	SyncFailed           Path = "a sync failed"
	DiskFull             Path = "a write met a full disk"
	Replayed             Path = "entries were applied again after a crash"
	Overwritten          Path = "uncommitted entries were overwritten"
	Reproposed           Path = "a command was proposed again in a new term"
	IgnoredEntry         Path = "an entry was ignored for its term"
	OutcomeUnknown       Path = "a snapshot hid a command's outcome"
	UnknownTookEffect    Path = "a command took effect with nobody told"
	LeaseExpired         Path = "a lease expired"
	LeaseCheckpointed    Path = "a lease was checkpointed"
	HandedOver           Path = "leadership was handed over"
	WatchCompacted       Path = "a watch was cancelled by a compaction"
	WatchForbidden       Path = "a watch lost its permission"
	WatchResumed         Path = "a watch resumed on another member"
	WatchFromFuture      Path = "a watch waited for a future revision"
	WatchProgress        Path = "a watch was told of progress"
	StaleToken           Path = "an old token was refused"
	LoggedOut            Path = "a token was refused after its logout"
	WatchLoggedOut       Path = "a logout ended a watch"
	CompactorAdmitted    Path = "the compactor wrote under NOSPACE"
	NoSpace              Path = "the NOSPACE alarm refused a write"
	QuotaRefused         Path = "a quota by prefix refused a write"
	QuotaRelieved        Path = "a compaction gave a quota room back"
	MemberAdded          Path = "a member was added"
	MemberPromoted       Path = "a learner was promoted"
	MemberRemoved        Path = "a member was removed"
	LeaderRemoved        Path = "a leader was removed"
	FollowerFenced       Path = "a follower diverged and was fenced"
	LeaderFenced         Path = "a leader diverged and was fenced"
	NoMajority           Path = "two members disagreed and raised CORRUPT"
	DivergenceCopied     Path = "a snapshot spread a diverged state"
	HealthyStateLost     Path = "a diverged state replaced the last healthy one"
	CopyVerified         Path = "a copied state was verified"
	ScrubFoundDamage     Path = "a scrub found damage"
	ReadFoundDamage      Path = "a read found damage"
	DamageStopsStart     Path = "a damaged state kept a member from starting"
	FencedForDamage      Path = "a damaged member fenced itself"
	RevisionsKept        Path = "all but the last revisions were compacted"
	IndexFull            Path = "a full index raised NOSPACE"
	IndexRelieved        Path = "the index had room again"
	Repaired             Path = "a member was repaired"
	LevelRaised          Path = "the level rose in a cluster that served"
	Halted               Path = "a member halted at an entry above its level"
	RefusedForLevel      Path = "a peer refused a member for its level"
	HistoryInService     Path = "a cluster that served began its history"
	RaisedAtRestore      Path = "a restored cluster raised its revision"
	RaisedAtFork         Path = "a fork raised the revision under clients"
	EncryptedInService   Path = "stored values were encrypted with a first key"
	KeyRotated           Path = "the data key was rotated"
	KeyRemoved           Path = "an old data key was removed"
	CrashDuringPurge     Path = "a crash during a purge"
	StampsCompared       Path = "a change had the time and the user of its entry"
	ScrubsCompared       Path = "two members scrubbed at one index"
	HarmlessLogDamage    Path = "a log was damaged, and lost nothing"
	ScrubFoundLogDamage  Path = "a scrub found damage in a log"
	UnappliedEntryRotted Path = "damage to an unapplied entry stopped a member"
	RefilledByLeader     Path = "a leader made good a member's lost entries"
	RefilledByPeers      Path = "lost entries were fetched with no leader"
	LoneLossRefused      Path = "a lone member refused to start without its lost entries"
	StoppedSafely        Path = "damage left no good copy, and the cluster stopped"
	ShortOfDisk          Path = "a member stopped serving for lack of disk"
	ShortOfMemory        Path = "a member stopped serving for lack of memory"
	SnapshotTooLarge     Path = "a member had no room for a snapshot"
	Resumed              Path = "a member that was short of room served again"
	ReplyReadLater       Path = "a write's large reply was read after apply"
	WroteBesideFullDisk  Path = "writes went on beside one full disk"
	PassedBulk           Path = "an urgent message passed bulk on a slow link"
	WatchFragmented      Path = "a watch got a revision in fragments"
	ForwardedForEtcd     Path = "a follower forwarded an etcd member's proposal"
	LeftMixedLevel       Path = "a cluster that served left level 0"
	FromSavedIndex       Path = "a member started from its saved index"
	SavedIndexRefused    Path = "a member could not use its saved index"
	LateForEtcd          Path = "an entry in etcd's format came after level 0"
)

// Paths lists those that a long run must reach.
var Paths = []Path{
	SnapshotInstalled, SnapshotDuringWatch, SnapshotDeclined, CrashDuringStaging, CrashDuringSwap, CrashDuringAppend,
	CrashDuringFlush, CrashDuringRecovery, CrashDuringRepair, TornTail, SyncFailed, DiskFull, Replayed, Overwritten,
	Reproposed, IgnoredEntry, OutcomeUnknown, UnknownTookEffect, LeaseExpired, LeaseCheckpointed, HandedOver,
	WatchCompacted, WatchForbidden, WatchResumed, WatchFromFuture, WatchProgress, StaleToken, NoSpace, CompactorAdmitted,
	MemberAdded, MemberPromoted, MemberRemoved, LeaderRemoved, FollowerFenced, LeaderFenced, NoMajority, Repaired,
	LevelRaised, Halted, EncryptedInService, KeyRotated, KeyRemoved, CrashDuringPurge, ScrubsCompared, StampsCompared,
	DivergenceCopied, CopyVerified, RefusedForLevel, HistoryInService, RaisedAtRestore, RaisedAtFork, LoggedOut, WatchLoggedOut,
	ScrubFoundDamage, ReadFoundDamage, DamageStopsStart, FencedForDamage, RevisionsKept, IndexFull, IndexRelieved,
	HarmlessLogDamage, ScrubFoundLogDamage, UnappliedEntryRotted, RefilledByLeader, RefilledByPeers, LoneLossRefused, StoppedSafely,
	ShortOfDisk, ShortOfMemory, SnapshotTooLarge, Resumed, WroteBesideFullDisk,
	PassedBulk,
	FromSavedIndex, SavedIndexRefused,
	QuotaRefused, QuotaRelieved,
	WatchFragmented,
	ForwardedForEtcd, LeftMixedLevel, LateForEtcd,
}

func (w *world) reach(p Path) { w.reached[p]++ }

func (w *world) reachIf(reached bool, p Path) {
	if reached {
		w.reach(p)
	}
}
