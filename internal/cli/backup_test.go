package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func TestVerifyFindsChangesWithoutTheirBackup(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	content := imagetest.Generate(5, 10)
	for cluster, want := range map[uint64]string{1: "there is a gap", 2: "there is no full backup"} {
		dir := t.TempDir()
		var file bytes.Buffer
		verifyWith := func(h *format.Header) (int, string) {
			check(os.WriteFile(filepath.Join(dir, backup.Describe(h).Name), file.Bytes(), 0o600))
			file.Reset()
			var out strings.Builder
			code := newApp(nil, &out, &out, nil).run(t.Context(), []string{"backup", "verify", dir})
			return code, out.String()
		}
		full := &format.Header{Kind: format.Header_FULL, ClusterId: 1, Lineage: 1, TimeMs: 1, Index: 9, Revision: content.Revision, Compacted: content.Compacted}
		check(format.WriteWhole(t.Context(), &file, full, nil, content))
		if code, out := verifyWith(full); code != exitOK {
			t.Fatalf("exit code %d: %s", code, out)
		}
		changes := &format.Header{Kind: format.Header_CHANGES, ClusterId: cluster, Lineage: 2, TimeMs: 2, FromIndex: 20, Index: 21, FromRevision: 20, Revision: 20}
		w, err := format.NewWriter(&file, changes, nil)
		check(err)
		check(w.Finish(format.Tables{}))
		if code, out := verifyWith(changes); code != exitUnhealthy || !strings.Contains(out, want) || !strings.Contains(out, "1 problem") {
			t.Errorf("want %q, got exit code %d: %s", want, code, out)
		}
	}
}
