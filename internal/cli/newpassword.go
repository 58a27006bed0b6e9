package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	textencoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxPasswordBytes     = 72 // bcrypt's
	maxPasswordFileBytes = 4096
)

// A passwordSource is the flags that say where a new password comes from.
type passwordSource struct {
	admin       *admin
	given, file string
	isGiven     bool
}

func (a *admin) passwordFlags(cmd *cobra.Command) *passwordSource {
	s := &passwordSource{admin: a}
	f := cmd.Flags()
	f.StringVar(&s.file, "new-password-file", "", "read the new password from this `file`")
	f.Func("new-user-password", "the new `password`, which other users of this machine may see", func(text string) error {
		s.given, s.isGiven = text, true
		return nil
	})
	// etcdctl needs to be told that standard input is no terminal.
	f.Bool("interactive", true, "")
	f.Lookup("interactive").Hidden = true
	cmd.MarkFlagsMutuallyExclusive("new-password-file", "new-user-password")
	return s
}

// read returns the password. A dry run asks for none.
func (s *passwordSource) read(user string) (password string, err error) {
	fd, interactive := terminal(s.admin.app.stdin)
	switch {
	case s.isGiven:
		password = s.given
	case s.file != "" && s.file != "-":
		password, err = readPasswordFile(s.file)
	case s.admin.dryRun:
		return "", nil
	case interactive:
		password, err = s.prompt(fd, user)
	default:
		password, err = readPasswordLine(s.admin.app.stdin, "standard input")
	}
	switch {
	case err != nil:
		return "", err
	case password == "":
		return "", usageErrorf("the password is empty: type one on a terminal, or give it on standard input or in --new-password-file")
	case len(password) > maxPasswordBytes:
		return "", usageErrorf("the password has %d bytes, and may have %d at most", len(password), maxPasswordBytes)
	case !utf8.ValidString(password) || strings.ContainsFunc(password, unicode.IsControl):
		return "", usageErrorf("the password has control characters, or is not in UTF-8")
	}
	return password, nil
}

func readPasswordFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("--new-password-file: %w", err)
	}
	defer file.Close()
	return readPasswordLine(file, path)
}

// readPasswordLine leaves out what editors and shells put around a line.
func readPasswordLine(r io.Reader, name string) (string, error) {
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(r, textencoding.BOMOverride(transform.Nop)), maxPasswordFileBytes+1))
	if err != nil {
		return "", fmt.Errorf("read the password from %s: %w", name, err)
	}
	line := strings.TrimSpace(string(content))
	if len(content) > maxPasswordFileBytes || strings.ContainsAny(line, "\r\n") {
		return "", usageErrorf("%s must hold the password alone, on one line", name)
	}
	return line, nil
}

func (s *passwordSource) prompt(fd int, user string) (string, error) {
	state, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(fd, state) }() // an interrupt would leave the echo off
	var typed [2]string
	for i, prompt := range []string{"New password for " + escape(user) + ": ", "The same again: "} {
		fmt.Fprint(s.admin.app.stderr, prompt)
		typed[i], err = untilInterrupted(func() (string, error) {
			line, err := term.ReadPassword(fd)
			return string(line), err
		})
		if fmt.Fprintln(s.admin.app.stderr); err != nil {
			return "", err
		}
	}
	if typed[0] != typed[1] {
		return "", errors.New("the two passwords differ, so nothing was changed")
	}
	return typed[0], nil
}
