package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A value reads text into one field, and writes the field as text.
type value struct {
	kind   kind
	set    func(string) error
	format func() string
	// setItems, if not nil, takes a YAML list, whose items may hold commas.
	setItems func([]string) error
	// choices are the only texts accepted, if any are given.
	choices []string
	// ignored marks a value that changes nothing.
	ignored bool
}

// A kind is the placeholder for a value in the help text.
type kind string

const (
	kindSwitch   kind = "BOOL" // needs no value as a flag
	kindText     kind = "TEXT"
	kindPath     kind = "PATH"
	kindNumber   kind = "N"
	kindSize     kind = "SIZE"
	kindDuration kind = "TIME"
	kindList     kind = "LIST"
	kindURLs     kind = "URLS"
	kindJSON     kind = "JSON"
)

func bind[T any](p *T, k kind, parse func(string) (T, error), format func(T) string) value {
	return value{
		kind:   k,
		format: func() string { return format(*p) },
		set: func(s string) error {
			v, err := parse(clean(s))
			if err == nil {
				*p = v
			}
			return err
		},
	}
}

func asIs(s string) string { return s }

func parseText(s string) (string, error) { return s, checkPrintable(s) }

func text(p *string) value { return bind(p, kindText, parseText, asIs) }

func filename(p *string) value {
	v := bind(p, kindPath, parseText, asIs)
	tidy := v.set
	v.set = func(s string) error {
		// etcd takes stray quotes and spaces literally, and may have put its data there.
		if s != clean(s) {
			if _, err := os.Stat(s); err == nil {
				*p = s
				return nil
			}
		}
		return tidy(s)
	}
	return v
}

// secretURL is text whose credentials are never shown.
func secretURL(p *string) value {
	parse := func(s string) (string, error) {
		if checkPrintable(s) != nil {
			return "", errors.New("it holds a control character")
		}
		return s, nil
	}
	return bind(p, kindText, parse, func(s string) string {
		if !strings.Contains(s, "://") {
			return s
		}
		u, err := url.Parse(s)
		if err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
			return "(hidden)"
		}
		if u.User != nil || u.RawQuery != "" {
			return u.Scheme + "://" + u.Host + u.Path + " (credentials and options hidden)"
		}
		return s
	})
}

func boolean(p *bool) value { return bind(p, kindSwitch, parseBool, strconv.FormatBool) }

type integer interface{ int | int64 | uint32 | uint64 }

// narrow converts what a parser returned to a field's type.
func narrow[T integer](n int64, err error) (T, error) {
	if err == nil && (int64(T(n)) != n || (n < 0) != (T(n) < 0)) {
		err = fmt.Errorf("%d is out of range", n)
	}
	return T(n), err
}

func number[T integer](p *T) value {
	return bind(p, kindNumber,
		func(s string) (T, error) { return narrow[T](parseNumber(s)) },
		func(n T) string { return fmt.Sprint(n) })
}

func size[T integer](p *T) value {
	return bind(p, kindSize,
		func(s string) (T, error) { return narrow[T](parseSize(s)) },
		func(n T) string { return formatSize(int64(n)) })
}

func duration(p *time.Duration) value { return durationIn(p, time.Nanosecond) }

// durationIn is a duration in which a bare number counts units.
func durationIn(p *time.Duration, unit time.Duration) value {
	return bind(p, kindDuration, func(s string) (time.Duration, error) { return parseDuration(s, unit) }, formatDuration)
}

func choice(p *string, choices ...string) value {
	v := bind(p, kindText, func(s string) (string, error) { return parseChoice(s, choices) }, asIs)
	v.choices = choices
	return v
}

func parseChoice(s string, choices []string) (string, error) {
	for _, c := range choices {
		if strings.EqualFold(s, c) {
			return c, nil
		}
	}
	return "", fmt.Errorf("%q is none of %s", s, strings.Join(choices, ", "))
}

var logLevels = []string{"debug", "info", "warn", "error"}

func logLevel(p *string) value {
	v := bind(p, kindText, func(s string) (string, error) {
		switch strings.ToLower(s) {
		case "warning":
			return "warn", nil
		case "dpanic", "panic", "fatal":
			return "error", nil
		}
		return parseChoice(s, logLevels)
	}, asIs)
	v.choices = logLevels
	return v
}

// bindList makes a value that is a comma string or a YAML list.
func bindList(k kind, store func([]string) error, load func() []string) value {
	setItems := func(items []string) error {
		for _, item := range items {
			if err := checkPrintable(item); err != nil {
				return err
			}
		}
		return store(items)
	}
	return value{
		kind:     k,
		setItems: setItems,
		set:      func(s string) error { return setItems(splitList(s)) },
		format:   func() string { return strings.Join(load(), ",") },
	}
}

func list(p *[]string) value {
	return bindList(kindList,
		func(items []string) error { *p = distinct(items); return nil },
		func() []string { return *p })
}

func urls(p *[]string) value { return urlsOr(p, tolerateURLs) }

// exactURLs are those that a member's ID is derived from, so that no other spelling will do.
func exactURLs(p *[]string) value { return urlsOr(p, func(_ []string, err error) error { return err }) }

func urlsOr(p *[]string, fault func([]string, error) error) value {
	store := func(items []string) (err error) {
		if *p, err = normalURLs(splitEach(items)); err != nil {
			return fault(splitEach(items), err)
		}
		return nil
	}
	return bindList(kindURLs, store, func() []string { return *p })
}

func members(p *map[string][]string) value {
	store := func(items []string) error {
		cluster := make(map[string][]string)
		for _, item := range splitEach(items) {
			name, address, ok := strings.Cut(item, "=")
			if name = clean(name); ok {
				cluster[name] = append(cluster[name], clean(address))
			} else if cluster[name] == nil {
				cluster[name] = nil // for Resolve to judge
			}
		}
		*p = cluster
		return nil
	}
	load := func() (items []string) {
		for _, name := range slices.Sorted(maps.Keys(*p)) {
			for _, address := range (*p)[name] {
				items = append(items, name+"="+address)
			}
		}
		return items
	}
	v := bindList(kindList, store, load)
	// Resolve judges even control characters, since a member that has data does not need the list.
	v.setItems, v.set = store, func(s string) error { return store(splitList(s)) }
	return v
}

func rotation(p *LogRotation) value {
	parse := func(s string) (LogRotation, error) {
		r := Default().LogRotation
		if err := json.Unmarshal([]byte(s), &r); err != nil {
			return r, fmt.Errorf(`it is not JSON like {"maxsize": 100, "maxbackups": 5}: %w`, err)
		}
		return r, nil
	}
	return bind(p, kindJSON, parse, func(r LogRotation) string {
		encoded, _ := json.Marshal(r) // numbers and booleans cannot fail
		return string(encoded)
	})
}
