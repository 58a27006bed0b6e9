package cli

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func TestRestoreFollowsTheServicesSettings(t *testing.T) {
	dir, content := t.TempDir(), imagetest.Generate(5, 10)
	source, keyFile, data := filepath.Join(dir, "backup"), filepath.Join(dir, "key"), filepath.Join(dir, "data")
	keyText := strings.Repeat("1", 64)
	key, err := keyring.ParseKeyFile(keyText)
	if err != nil {
		t.Fatal(err)
	}
	var file bytes.Buffer
	header := &format.Header{Kind: format.Header_SAVED, Revision: content.Revision, Compacted: content.Compacted}
	err = format.WriteWhole(t.Context(), &file, header, key, content)
	if err = errors.Join(err, os.WriteFile(source, file.Bytes(), 0o600), os.WriteFile(keyFile, []byte(keyText), 0o600)); err != nil {
		t.Fatal(err)
	}
	const both = "ETCD_INITIAL_CLUSTER=a=http://127.0.0.1:1,b=http://127.0.0.1:2"
	for _, step := range []struct {
		variable, flags string
		code            int
		want            string
	}{
		{"ETCD_JOIN=x", "", exitUsage, "--initial-cluster=a="},
		{"ETCD_JOIN=x", "--dry-run", exitOK, "would be refused: ETCD_JOIN"},
		{both, "", exitOK, "at revision 1000000006. Its first leader raises"},
		{both, "--force --bump-revision=1000000000", exitOK, "starts at revision 1000000006.\n"},
		{both, "--force", exitOK, "2 members:\n  a at http://127.0.0.1:1 (this one)\n  b at http://127.0.0.1:2\n"},
		{"ETCD_JOIN=x", "--if-empty", exitOK, "nothing was restored"},
		{both, "--dry-run", exitOK, "would be refused: " + data},
		{"", "--force", exitUsage, "also has http://127.0.0.1:2"},
		{"", "--force --initial-cluster=a=http://127.0.0.1:1", exitOK, "has 1 member:"},
	} {
		environ := []string{"ETCD_NAME=a", "ETCD_DATA_DIR=" + data, "QUOIN_ENCRYPTION_KEY_FILE=" + keyFile, "ETCD_SNAPSHOT_COUNT=many", step.variable}
		var out strings.Builder
		code := newApp(nil, &out, &out, environ).run(t.Context(), append([]string{"restore", source}, strings.Fields(step.flags)...))
		if code != step.code || !strings.Contains(out.String(), step.want) {
			t.Fatalf("%+v: exit code %d: %s", step, code, &out)
		}
	}
	if _, err := datadir.Open(datadir.Options{Dir: data}); !errors.Is(err, keyring.ErrWrongKey) {
		t.Errorf("without the key: %v", err)
	}
}
