package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/quoinkv/quoin/quointest"
)

// terminalWith returns a terminal on which the text has been typed.
func terminalWith(t *testing.T, typed string) *os.File {
	t.Helper()
	check := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	t.Cleanup(func() { keyboard.Close() })
	check(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	check(err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	t.Cleanup(func() { tty.Close() })
	check(errorOf(keyboard.WriteString(typed)))
	return tty
}

func TestQuestionsOnATerminal(t *testing.T) {
	t.Parallel()
	s := adminShell{t, quointest.New(t).Endpoints()[0]}
	for _, step := range []struct {
		line, typed string
		code        int
		want        string
	}{
		{"user add root", "one\ntwo\n", exitFailure, "differ"},
		{"user add root", "secret\nsecret\n", exitOK, "New password for root: \nThe same again: \nAdded"},
		{"auth enable", "", exitOK, "Enabled"},
		{"auth disable --user root:secret", "\n", exitFailure, "Disable auth? [y/N] quoin: not confirmed"},
		{"auth disable --user root:secret", "yes, but\n", exitFailure, "not confirmed"},
		{"auth disable --user root:secret", "\x04", exitFailure, "not confirmed"},
		{"auth disable --user root", "secret\n Y \n", exitOK, "Disabled"},
	} {
		var out strings.Builder
		code := newApp(terminalWith(t, step.typed), &out, &out, nil).run(t.Context(), s.args(step.line))
		if code != step.code || !strings.Contains(out.String(), step.want) {
			t.Fatalf("%s, answered with %q, exited with %d and printed %q", step.line, step.typed, code, &out)
		}
	}
}
