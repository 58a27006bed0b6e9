// Package backup takes a cluster's backups on schedule, ships its changes between them, and finds the files that
// lead to a point in its past. The backup location is the only record of what has been backed up.
//
// A full backup holds the state at one Raft index, and a file of changes leads from one index to a later one. A full
// backup and the files that continue it are a lineage. Each file has the state's digest at both its ends, which proves
// that it continues the one before. Two leaders may write at once, so several files may start at one index. If their
// digests agree, any path through them gives the same state; if not, the history has forked, and each branch counts as
// a history of its own. A history has one lineage or more, and a location one history or more.
//
// Taking backups:
//
//	scheduler.go  runs a leader for each term in which this member leads
//	leader.go     the clock of one term: when to ship, and when to try again
//	ship.go       extends the lineage with changes, and says when a full backup is due
//	resume.go     finds where the last leader stopped, and notices lost files
//	fork.go       notices that the location holds writes which this cluster lacks
//	full.go       writes a full backup, reads it back, and then prunes (prune.go)
//	write.go      the content of a file, with the times of its entries (marks.go)
//
// Listing a location, with [Store.List]:
//
//	catalog.go    a file's name, and lists of files
//	branches.go   splits a lineage whose files contradict each other
//	location.go   groups lineages into histories (history.go)
//	own.go        which history is a given member's
//	stored.go     how far that history could be restored, for when no leader can say
//
// Restoring:
//
//	choose.go     [Store.Choose] picks the history that holds a Point
//	plan.go       [Store.Plan] picks the files that lead to it
//	read.go       [Store.Source] reads them as one state
package backup
