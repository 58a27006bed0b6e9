package config

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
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

func TestPathsWithinOtherSettingsAreRelativeToo(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "quoin.yaml")
	for line, want := range map[string]string{
		"backup-url: ../backups":                                    filepath.Dir(dir) + "/backups",
		"backup-url: file:///backups":                               "file:///backups",
		"backup-url: s3://k:a%2Fb@b/p?region=r&credentials-file=c":  "s3://k:a%2Fb@b/p?region=r&credentials-file=" + url.QueryEscape(dir+"/c"),
		"log-outputs: default, logs/a.log,file://b.log,/c.log":      "stderr,DIR/logs/a.log,DIR/b.log,/c.log",
		"log-outputs: [stdout, systemd/journal, a.log]":             "stdout,systemd/journal,DIR/a.log",
		"auth-token: jwt, priv-key=k,pub-key=/p,sign-method=ES256 ": "jwt,priv-key=DIR/k,pub-key=/p,sign-method=ES256",
	} {
		if err := os.WriteFile(file, []byte("paths-relative-to-config: true\r\n"+line+"\r\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		loaded, err := Load([]string{"--config-file", file}, nil)
		if err != nil {
			t.Fatal(err)
		}
		c := loaded.Config
		key, _, _ := strings.Cut(line, ":")
		got := map[string]string{"backup-url": c.BackupURL, "log-outputs": strings.Join(c.LogOutputs, ","), "auth-token": c.AuthToken}[key]
		if got != strings.ReplaceAll(want, "DIR", dir) {
			t.Errorf("%s gives %s", line, got)
		}
	}
}
