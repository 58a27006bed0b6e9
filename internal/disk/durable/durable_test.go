package durable_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
)

// twoDirs returns a disk with the file /from/file, and the empty directory /to.
func twoDirs(t *testing.T) *simdisk.Disk {
	disk := simdisk.New()
	if err := errors.Join(durable.MkdirAll(disk, "/from"), durable.MkdirAll(disk, "/to"), durable.WriteFile(disk, "/from/file", nil)); err != nil {
		t.Fatal(err)
	}
	return disk
}

func names(disk *simdisk.Disk) []string {
	return slices.DeleteFunc([]string{"/from/file", "/to/file"}, func(path string) bool {
		_, err := disk.Stat(path)
		return err != nil
	})
}

func TestAPowerCutDuringARenameLeavesAName(t *testing.T) {
	cut := simdisk.Stop{PowerCut: true}
	for n := 1; ; n++ {
		disk := twoDirs(t).After(cut)
		disk.StopAtSync(n, cut)
		if err := durable.Rename(disk, "/from/file", "/to/file"); err != nil {
			t.Fatal(err)
		}
		if disk.Stopped() == nil {
			if got := names(disk.After(cut)); !slices.Equal(got, []string{"/to/file"}) {
				t.Errorf("after the rename has returned, a power cut leaves %v", got)
			}
			return
		}
		if len(names(disk.Stopped())) == 0 {
			t.Errorf("a power cut at sync %d loses the file", n)
		}
	}
}

func TestAPowerCutDoesNotUndoARemoval(t *testing.T) {
	disk := twoDirs(t)
	if err := errors.Join(durable.Remove(disk, "/from/file"), durable.Remove(disk, "/absent/file")); err != nil {
		t.Fatal(err)
	}
	if got := names(disk.After(simdisk.Stop{PowerCut: true})); len(got) > 0 {
		t.Errorf("%v is back", got)
	}
}
