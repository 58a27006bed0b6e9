package keyset

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/text/encoding/unicode"

	"github.com/quoinkv/quoin/internal/disk/spool"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

var everything = Span{[]byte{0}, []byte{0}}

func holdLittle(t *testing.T) {
	old := heldBytes
	heldBytes = 2000
	t.Cleanup(func() { heldBytes = old })
}

func newSorter(t *testing.T) *Sorter {
	s := NewSorter(spool.Place{Near: t.TempDir()})
	t.Cleanup(s.Close)
	return s
}

func listed(t *testing.T, keys Keys) (all []string) {
	t.Helper()
	for kv, err := range keys {
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, fmt.Sprintf("%q=%q/%x", kv.Key, kv.Value, kv.Lease))
	}
	return all
}

func randomSet(t *testing.T, random *rand.Rand) (*Sorter, map[string]string) {
	s, model := newSorter(t), map[string]string{}
	for i := range random.IntN(400) {
		kv := &mvccpb.KeyValue{Key: fmt.Append(nil, random.IntN(100)), Value: fmt.Append(nil, i), Version: random.Int64N(4)}
		if model[string(kv.Key)] = string(kv.Value); kv.Version == 0 {
			delete(model, string(kv.Key))
		}
		if err := s.Add(kv); err != nil {
			t.Fatal(err)
		}
	}
	return s, model
}

func TestSortedSetsJoinAsMapsDo(t *testing.T) {
	holdLittle(t)
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		left, leftModel := randomSet(t, random)
		right, rightModel := randomSet(t, random)
		either := maps.Clone(leftModel)
		maps.Copy(either, rightModel)
		var got, want []string
		for _, key := range slices.Sorted(maps.Keys(either)) {
			want = append(want, key+":"+leftModel[key]+":"+rightModel[key])
		}
		for range 2 {
			got = nil
			err := Join(left.Keys(), right.Keys(), func(l, r *mvccpb.KeyValue) error {
				got = append(got, fmt.Sprintf("%s:%s:%s", cmp.Or(l, r).Key, l.GetValue(), r.GetValue()))
				return nil
			})
			if err != nil || !slices.Equal(got, want) {
				t.Fatalf("seed %d: %v\ngot  %v\nwant %v", seed, err, got, want)
			}
		}
	}
}

// A stream that fails must not pass for one that has ended, whose other keys would then be deleted.
func TestJoinGoesNoFurtherThanAFailure(t *testing.T) {
	failure := errors.New("lost")
	stream := func(keys string) Keys {
		return func(yield func(*mvccpb.KeyValue, error) bool) {
			for _, key := range keys {
				if key == '!' && !yield(nil, failure) || key != '!' && !yield(&mvccpb.KeyValue{Key: []byte{byte(key)}}, nil) {
					return
				}
			}
		}
	}
	for _, sides := range [][2]string{{"a!", "abc"}, {"abc", "a!"}, {"a", "a!"}, {"a!", "a"}} {
		calls := 0
		if err := Join(stream(sides[0]), stream(sides[1]), func(_, _ *mvccpb.KeyValue) error { calls++; return nil }); !errors.Is(err, failure) || calls != 1 {
			t.Errorf("%v: %d calls, %v", sides, calls, err)
		}
	}
}

func TestAPlanKeepsItsOrderOnDisk(t *testing.T) {
	holdLittle(t)
	p := NewPlan(spool.Place{Near: t.TempDir()})
	defer p.Close()
	for i := range 100 {
		if err := p.Add(&Edit{Action: timelinepb.Edit_Action(i % 2), Guard: int64(i)}); err != nil {
			t.Fatal(err)
		}
	}
	next := int64(1)
	for e, err := range p.Edits() {
		if err != nil || e.Guard != next {
			t.Fatalf("got %v, %v, want %d", e, err, next)
		}
		next += 2
	}
	if next != 101 || p.Writes() != 50 || len(p.ends) < 2 {
		t.Errorf("ended before %d, with %d writes in %d runs", next, p.Writes(), len(p.ends))
	}
}

func exported(t *testing.T, keys Keys) string {
	var out bytes.Buffer
	if _, err := Export(&out, keys, 7); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestAnExportReadsTheSameHoweverItWasSaved(t *testing.T) {
	source := newSorter(t)
	for _, kv := range []*mvccpb.KeyValue{
		{Key: []byte("/crlf"), Value: []byte("a\r\nb\n")}, {Key: []byte("/empty")}, {Key: []byte("/\xff\x00"), Value: []byte{0x80, 0, 1}},
		{Key: []byte("/é😀"), Value: []byte("\ufeff\ufffd <&> \u2028"), Lease: -2},
	} {
		kv.Version = 1
		if err := source.Add(kv); err != nil {
			t.Fatal(err)
		}
	}
	clean, want := exported(t, source.Keys()), listed(t, source.Keys())
	lines := strings.SplitAfter(clean, "\n")
	reversed := slices.Clone(lines)
	slices.Reverse(reversed)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	for name, text := range map[string]string{
		"clean": clean, "BOM": "\ufeff" + clean, "UTF-16": utf16, "no last newline": strings.TrimSpace(clean),
		"blank lines and spaces": "\n" + strings.ReplaceAll(clean, "\n", " \t\r\n\r\n  "),
		"in another order":       strings.Join(reversed, ""), "twice": clean + clean, "keys alone": strings.Join(lines[1:5], ""),
	} {
		s := newSorter(t)
		if err := s.AddLines(strings.NewReader(text), everything, 100); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := listed(t, s.Keys()); !slices.Equal(got, want) {
			t.Errorf("%s:\ngot  %v\nwant %v", name, got, want)
		}
	}
}

func TestABadLineIsNamed(t *testing.T) {
	const good = `{"key":"a","value":"1"}` + "\n\n"
	for line, want := range map[string]string{
		`{"key":"b","value":"caf` + "\xe9" + `"}`:     "invalid UTF-8",
		`{"key":"b","value":"\ud800"}`:                "surrogate",
		`{"key":"b","value":"1","value":"2"}`:         "duplicate",
		`{"key":"b","Value":"1"}`:                     `unknown field "Value"`,
		`{"key":"b","value":5}`:                       `"value" must be of the type string`,
		`{"key":"b","value":null}`:                    `one of "value" and "value_base64"`,
		`{"key":"b","value":"","value_base64":""}`:    `one of "value" and "value_base64"`,
		`{"key":"b","value_base64":"?"}`:              "illegal base64",
		`{"key":"","value":"1"}`:                      "the key is empty",
		`{"key":"b","value":"1","lease":"ten"}`:       "not a hexadecimal ID",
		`{"key":"a","value":"2"}`:                     "on line 1 too",
		`{"key":"b","value":"1"},`:                    "one JSON object",
		`{"key":"b","value":"1"}{"key":"c"}`:          "one JSON object",
		`{“key”:“b”}`:                                 "one JSON object",
		`["b"]`:                                       "one JSON object",
		strings.Repeat("x", 1<<17):                    "too long",
		`{`:                                           "one JSON object",
		`{"type":"delete","key":"b"}`:                 `unknown field "type"`,
		`{"quoin_export":1}`:                          "cut short",
		`{"quoin_export":2}`:                          "version 2",
		`{"end":true,"key":"b","value":"forgotten?"}`: "a line to themselves",
	} {
		// The line lies outside the span, unless it repeats a key.
		err := newSorter(t).AddLines(strings.NewReader(good+line), Span{Key: []byte("a")}, 100)
		if err == nil || !strings.HasPrefix(err.Error(), "line 3") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}
