package config

import (
	"os"
	"path/filepath"
	"testing"
)

func TestPathsRelativeToTheConfigFile(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "quoin.yaml")
	for last, base := range map[string]string{"": "", "paths-relative-to-config: no": "", "paths-relative-to-config: true": dir} {
		text := "name: a\r\ndata-dir: 'data'\r\nwal-dir: /wal\r\nencryption-key-file: ../key\r\n" + last
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		loaded, err := Load([]string{"--config-file", file}, nil)
		if err != nil {
			t.Fatal(err)
		}
		restore, err := LoadRestore([]string{"--config-file", file}, nil, "")
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range []Config{loaded.Config, restore.Config} {
			if c.Name != "a" || c.DataDir != filepath.Join(base, "data") || c.WALDir != "/wal" || c.EncryptionKeyFile != filepath.Join(base, "../key") {
				t.Errorf("with %q: %s, %s, %s, %s", last, c.Name, c.DataDir, c.WALDir, c.EncryptionKeyFile)
			}
		}
	}
}
