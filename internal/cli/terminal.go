package cli

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// escape spells out, as Go would, whatever in s could drive a terminal or hide
// from a reader. Every key, value and name goes through it before it is shown.
func escape(s string) string { return escapeExcept(s, "") }

// escapeLines is escape for text whose newlines and tabs are its layout.
func escapeLines(s string) string { return escapeExcept(s, "\n\t") }

func escapeExcept(s, keep string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if invalid := r == utf8.RuneError && size == 1; !invalid && (unicode.IsPrint(r) || strings.ContainsRune(keep, r)) {
			b.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}

// terminal returns the descriptor behind a stream, if it is a terminal.
func terminal[Stream any](stream Stream) (fd int, ok bool) {
	f, ok := any(stream).(*os.File)
	if !ok {
		return 0, false
	}
	return int(f.Fd()), term.IsTerminal(int(f.Fd()))
}

// A style is an ANSI colour or weight.
type style string

const (
	good style = "32"
	warn style = "33"
	bad  style = "31"
	dim  style = "2"
	bold style = "1"
)

// paint styles text, which must be escaped already, if stdout is a terminal that wants colour.
func (a *app) paint(s style, text string) string {
	if _, ok := terminal(a.stdout); !ok || text == "" || a.getenv("NO_COLOR") != "" || a.getenv("TERM") == "dumb" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

// A table aligns cells in columns. Cells may be painted, so the
// table does not escape them: its caller does.
type table struct {
	out  io.Writer
	rows [][]string
}

func (a *app) table(out io.Writer, header ...string) *table {
	t := &table{out: out}
	for i, title := range header {
		header[i] = a.paint(dim, title)
	}
	if len(header) > 0 {
		t.row(header...)
	}
	return t
}

func (t *table) row(cells ...string) { t.rows = append(t.rows, cells) }

var paintPattern = regexp.MustCompile("\x1b\\[[0-9]*m")

func visibleWidth(cell string) int {
	return utf8.RuneCountInString(paintPattern.ReplaceAllString(cell, ""))
}

func (t *table) flush() {
	widths := make(map[int]int)
	for _, cells := range t.rows {
		for i, cell := range cells {
			widths[i] = max(widths[i], visibleWidth(cell))
		}
	}
	for _, cells := range t.rows {
		var line strings.Builder
		for i, cell := range cells {
			line.WriteString(cell + strings.Repeat(" ", widths[i]-visibleWidth(cell)+2))
		}
		fmt.Fprintln(t.out, strings.TrimRight(line.String(), " "))
	}
}
