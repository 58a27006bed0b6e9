package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// Every open of one file fails for a reason of the machine's. Nothing may then pass for damage.
func TestTheMachinesErrorsAreNotDamage(t *testing.T) {
	mem := vfs.NewMem()
	s := found(t, options(mem))
	advance(t, s, 20)
	must(t, s.SaveLocal("superseded", []byte("x")))
	must(t, s.Close())
	content, snapshot := files(t, mem, "data"), snapshotAt(t, 30)
	blames := regexp.MustCompile("damage|corrupt|repair|restore|unusable|delete it|remove this")
	for path := range content {
		for _, kind := range []errorfs.OpKind{errorfs.OpOpen, errorfs.OpStat, errorfs.OpFileStat, errorfs.OpFileRead, errorfs.OpFileReadAt} {
			var hit atomic.Bool
			faulty := func() Options {
				hit.Store(false)
				return options(errorfs.Wrap(memWith(t, content), errorfs.InjectorFunc(func(op errorfs.Op) error {
					if op.Kind == kind && op.Path == path {
						hit.Store(true)
						return &fs.PathError{Op: "op", Path: path, Err: syscall.EACCES}
					}
					return nil
				})))
			}
			judge := func(what string, err error) {
				if err != nil && (blames.MatchString(strings.ReplaceAll(err.Error(), path, "")) || !errors.Is(err, syscall.EACCES)) {
					t.Errorf("%s, op %d on %s: %v", what, kind, path, err)
				}
			}
			d, err := Open(faulty())
			if judge("Open", err); err == nil {
				_ = d.Abandon()
			}
			report, err := Check(t.Context(), faulty())
			if judge("Check", err); err == nil && len(report.Problems) > 0 && kind == errorfs.OpOpen {
				t.Errorf("Check says damaged (exit 3): %.170s", fmt.Sprint(report.Problems))
			}
			_, err = Repair(faulty(), bytes.NewReader(snapshot))
			judge("Repair", err)
		}
	}
}
