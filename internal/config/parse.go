package config

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// clean strips what editors and environment files leave around a value:
// spaces, a carriage return, a byte order mark, and one pair of quotes.
func clean(s string) string {
	blank := func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }
	s = strings.TrimFunc(s, blank)
	for _, q := range [][2]string{{`"`, `"`}, {`'`, `'`}, {"“", "”"}, {"‘", "’"}} {
		inner, opened := strings.CutPrefix(s, q[0])
		inner, closed := strings.CutSuffix(inner, q[1])
		if opened && closed && !strings.Contains(inner, q[1]) {
			return strings.TrimFunc(inner, blank)
		}
	}
	return s
}

func checkPrintable(s string) error {
	if !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl) {
		return fmt.Errorf("%q holds a control character, or is not UTF-8", s)
	}
	return nil
}

// splitList splits at commas and drops empty items. It takes [a, b] too.
func splitList(s string) []string {
	s = clean(s)
	if len(s) >= 2 && s[0] == '[' && s[len(s)-1] == ']' && !strings.HasPrefix(s, "[:") && strings.Count(s, "]") == 1 {
		s = s[1 : len(s)-1]
	}
	var items []string
	for item := range strings.SplitSeq(s, ",") {
		if item = clean(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func splitEach(items []string) []string { return splitList(strings.Join(items, ",")) }

// distinct returns a copy of items without repeats.
func distinct(items []string) []string {
	var kept []string
	seen := make(map[string]bool, len(items))
	for _, item := range items {
		if !seen[item] {
			seen[item] = true
			kept = append(kept, item)
		}
	}
	return kept
}

func parseBool(s string) (bool, error) {
	switch strings.ToLower(clean(s)) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", s)
}

var (
	// Helm writes large integers with an exponent, as in 8.589934592e+09.
	decimalPattern = regexp.MustCompile(`^[-+]?[0-9]{1,30}(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,2})?$`)
	// 1.000 is one in some places and a thousand in others; 0100 is octal to etcd.
	ambiguousPattern = regexp.MustCompile(`^[-+]?([1-9][0-9]{0,2}\.[0-9]{3}|0+[1-9][0-9]+)$`)
)

func parseNumber(s string) (int64, error) {
	if ambiguousPattern.MatchString(s) {
		return 0, ambiguousNumber(s)
	}
	if n, err := strconv.ParseInt(s, 0, 64); err == nil {
		return n, nil
	}
	if n, ok := scale(s, 1); ok && n.IsInt() && n.Num().IsInt64() {
		return n.Num().Int64(), nil
	}
	if _, err := strconv.ParseUint(s, 0, 64); err == nil {
		return 0, &tolerable{error: fmt.Errorf("%q is out of range", s), instead: strconv.Itoa(math.MaxInt32)}
	}
	return 0, fmt.Errorf("%q is not a whole number, such as 10000", s)
}

// scale multiplies a decimal number by unit, exactly.
func scale(s string, unit int64) (*big.Rat, bool) {
	if !decimalPattern.MatchString(s) {
		return nil, false
	}
	n, ok := new(big.Rat).SetString(s)
	if !ok {
		return nil, false
	}
	return n.Mul(n, big.NewRat(unit, 1)), true
}

var sizeUnits = map[string]int64{
	"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

// parseSize reads a number of bytes, bare or with a unit as in 4GiB and 500MB.
func parseSize(s string) (int64, error) {
	digits := strings.TrimRight(s, "bBkKmMgGtTiI")
	suffix := strings.ToLower(s[len(digits):])
	if suffix == "" || strings.HasPrefix(s, "0x") {
		return parseNumber(s)
	}
	digits = strings.TrimSpace(digits)
	unit, known := sizeUnits[suffix]
	if _, prefix := sizeUnits[suffix+"ib"]; prefix && !known {
		return 0, fmt.Errorf("%q is ambiguous: write %[2]s%[3]siB or %[2]s%[3]sB", s, digits, strings.ToUpper(suffix))
	}
	if n, ok := scale(digits, unit); ok && known && !ambiguousPattern.MatchString(digits) {
		if whole := new(big.Int).Quo(n.Num(), n.Denom()); whole.IsInt64() {
			return whole.Int64(), nil
		}
	}
	return 0, fmt.Errorf("%q is not a size, such as 1048576 or 4GiB", s)
}

func formatSize(n int64) string {
	units := []string{"", "KiB", "MiB", "GiB", "TiB"}
	for n > 0 && n%1024 == 0 && len(units) > 1 {
		n, units = n/1024, units[1:]
	}
	return strconv.FormatInt(n, 10) + units[0]
}

// parseDuration reads Go's notation, days as in 7d, or a bare number of units.
func parseDuration(s string, unit time.Duration) (time.Duration, error) {
	digits := s
	if days, ok := strings.CutSuffix(s, "d"); ok {
		digits, unit = strings.TrimSpace(days), 24*time.Hour
	}
	n, err := parseNumber(digits)
	switch {
	case err != nil && ambiguousPattern.MatchString(digits):
		return 0, err
	case err != nil:
		d, err := time.ParseDuration(unitGap.ReplaceAllString(s, "$1"))
		if err != nil {
			return 0, fmt.Errorf("%q is not a length of time, such as 500ms, 5s or 1h30m", s)
		}
		if d < 0 {
			return 0, &tolerable{error: fmt.Errorf("%q is negative", s), instead: "0"}
		}
		return d, nil
	case n < 0:
		return 0, &tolerable{error: fmt.Errorf("%q is negative", s), instead: "0", fileOnly: true}
	case n > math.MaxInt64/int64(unit):
		return 0, &tolerable{error: fmt.Errorf("%q is out of range", s), instead: "36500d"}
	case n > 0 && time.Duration(n)*unit < time.Millisecond:
		return 0, &tolerable{error: fmt.Errorf("%q is ambiguous: a bare number is nanoseconds here, so write %[2]ds or %[2]dms", s, n), fileOnly: true}
	}
	return time.Duration(n) * unit, nil
}

// unitGap finds the spaces in "5 s" and "1h 30m", and leaves the one in "1 500ms".
var unitGap = regexp.MustCompile(` *([a-zµ]+) *`)

func formatDuration(d time.Duration) string {
	s := d.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}
