// Package printable keeps users' text from driving the terminal that shows it.
package printable

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
)

// JSON escapes the controls that encoding/json lets through, such as C1's and the marks that reverse text.
func JSON(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}
