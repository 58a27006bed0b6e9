package spool

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"testing"
	"testing/iotest"
)

func TestAFileHasNoNameAndNothingInPlaintext(t *testing.T) {
	dir, content := t.TempDir(), bytes.Repeat([]byte("a secret "), 99)
	f, err := Place{Near: dir + "/yet/to/be/made"}.Create()
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.Write(content); err != nil || f.Flush() != nil {
		t.Fatal(err)
	}
	if err := iotest.TestReader(io.NewSectionReader(f, 0, f.Size()), content); err != nil {
		t.Error(err)
	}
	onDisk, err := io.ReadAll(io.NewSectionReader(f.file, 0, f.Size()))
	if err != nil || len(onDisk) != len(content) || bytes.Contains(onDisk, []byte("secret")) {
		t.Errorf("the file has %q, %v", onDisk, err)
	}
	if names, _ := os.ReadDir(dir); len(names) > 0 {
		t.Errorf("the directory has %v", names)
	}
}

func TestAFileLeavesTheSpaceThatItMust(t *testing.T) {
	f, err := Place{Near: t.TempDir(), KeepFree: math.MaxInt64}.Create()
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.Write([]byte("x")); !errors.Is(err, ErrFull) {
		t.Errorf("got %v", err)
	}
}
