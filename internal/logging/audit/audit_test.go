package audit

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func open(t *testing.T, path string) *Log {
	t.Helper()
	l, err := Open(Options{Path: path, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestWhatAClientChoseStaysOneBoundedField(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.log")
	l := open(t, path)
	event := Event{User: "a\n{\"user\":\"root\"}\x1b\xff\u202eé", Action: "Put", Outcome: Refused}
	for range maxRanges + 3 {
		event.Target.AddRange([]byte(strings.Repeat("k", 1e5)), nil)
	}
	l.Record(event)
	l.Close()

	line := read(t, path)
	var got struct {
		User   string
		Target struct {
			Keys []struct{ Key string }
			More int `json:"more_keys"`
		}
	}
	if err := json.Unmarshal([]byte(line), &got); err != nil || strings.Count(line, "\n") != 1 {
		t.Fatalf("%.200s: %v", line, err)
	}
	if want := `a\n{\"user\":\"root\"}\x1b\xff\u202eé`; got.User != want {
		t.Errorf("user %s, want %s", got.User, want)
	}
	if keys := got.Target.Keys; len(keys) != maxRanges || got.Target.More != 3 || keys[0].Key != strings.Repeat("k", maxTextBytes)+`\...(100000 bytes)` {
		t.Errorf("%d keys and %d more, the first %.600s", len(keys), got.Target.More, keys[0].Key)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("mode: %v, %v", info, err)
	}
}

func TestItAppendsAndFollowsARotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.log")
	for _, action := range []string{"first", "second"} {
		l := open(t, path)
		l.Record(Event{Action: action})
		l.Close()
	}
	l := open(t, path)
	if err := os.Rename(path, path+".1"); err != nil {
		t.Fatal(err)
	}
	l.Record(Event{Action: "third"})
	l.Close()
	if old, now := read(t, path+".1"), read(t, path); strings.Count(old, "\n") != 2 || !strings.Contains(now, "third") {
		t.Errorf("the old file has %s and the new one %s", old, now)
	}
}

func TestAFileThatCannotBeWrittenIsRefusedAtTheStart(t *testing.T) {
	if _, err := Open(Options{Path: t.TempDir()}); err == nil || !strings.Contains(err.Error(), "--audit-log") {
		t.Errorf("got %v", err)
	}
}
