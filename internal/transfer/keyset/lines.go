package keyset

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/quoinkv/quoin/internal/logging/printable"
)

// This file is the whole of the export format. docs/undo.md describes it.

const exportVersion = 1

// A Line is the first line of an export, a key, or the last line.
type Line struct {
	Export   int   `json:"quoin_export,omitzero"`
	Revision int64 `json:"revision,omitzero"`

	Key         *string `json:"key,omitzero"`
	KeyBase64   *string `json:"key_base64,omitzero"`
	Value       *string `json:"value,omitzero"`
	ValueBase64 *string `json:"value_base64,omitzero"`
	Lease       string  `json:"lease,omitzero"`
	// These are as in quoin get --json, and are not imported.
	ModRevision    int64 `json:"mod_revision,omitzero"`
	CreateRevision int64 `json:"create_revision,omitzero"`
	Version        int64 `json:"version,omitzero"`

	End bool `json:"end,omitzero"`
}

// Export writes keys as of a revision, and returns their number.
func Export(to io.Writer, keys Keys, revision int64) (count int64, err error) {
	out := bufio.NewWriter(to)
	write := func(l Line) error {
		line, err := json.Marshal(l)
		if err == nil {
			_, err = fmt.Fprintln(out, printable.JSON(string(line)))
		}
		return err
	}
	if err := write(Line{Export: exportVersion, Revision: revision}); err != nil {
		return 0, err
	}
	for kv, err := range keys {
		if err != nil {
			return count, err
		}
		var l Line
		l.Key, l.KeyBase64 = spell(kv.Key)
		if l.Value, l.ValueBase64 = spell(kv.Value); kv.Lease != 0 {
			l.Lease = strconv.FormatUint(uint64(kv.Lease), 16)
		}
		if err := write(l); err != nil {
			return count, err
		}
		count++
	}
	if err := write(Line{End: true}); err != nil {
		return count, err
	}
	return count, out.Flush()
}

func spell(b []byte) (text, inBase64 *string) {
	if utf8.Valid(b) {
		return new(string(b)), nil
	}
	return nil, new(base64.StdEncoding.EncodeToString(b))
}

// AddLines adds a span of an export, and checks all of it. Nothing that was added counts if it fails.
func (s *Sorter) AddLines(in io.Reader, span Span, maxValueBytes int) error {
	lines := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, len(`\u0000`)*maxValueBytes+bufio.MaxScanTokenSize)
	var number, parsed, unended int64
	for lines.Scan() {
		if number++; len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		l, kv, err := parseLine(lines.Bytes())
		switch parsed++; {
		case err != nil:
			return fmt.Errorf("line %d: %w", number, err)
		case l.Export != 0:
			unended++
		case l.End:
			unended--
		case span.Has(kv.Key):
			kv.ModRevision = number
			if err := s.Add(kv); err != nil {
				return err
			}
		}
	}
	switch {
	case errors.Is(lines.Err(), bufio.ErrTooLong):
		return fmt.Errorf("line %d is too long for a value of up to %d bytes", number+1, maxValueBytes)
	case lines.Err() != nil:
		return fmt.Errorf("line %d: %w", number+1, lines.Err())
	case parsed == 0:
		return errors.New("it is empty")
	case unended > 0:
		return fmt.Errorf(`line %d: the export is cut short, as it lacks its last line, {"end":true}. To use it as it is, add that line`, number)
	}
	return s.checkRepeats()
}

func (s *Sorter) checkRepeats() error {
	var last *mvccpb.KeyValue
	for kv, err := range s.Versions() {
		if err != nil {
			return err
		}
		if last != nil && bytes.Equal(last.Key, kv.Key) && !Same(last, kv) {
			return fmt.Errorf("line %d: the key %q is on line %d too, with another value or lease", kv.ModRevision, kv.Key, last.ModRevision)
		}
		last = kv
	}
	return nil
}

// parseLine is strict where encoding/json would guess: at bytes that are not UTF-8, and at repeated or misspelt names.
func parseLine(text []byte) (l Line, kv *mvccpb.KeyValue, err error) {
	if err := json.Unmarshal(text, &l, json.RejectUnknownMembers(true)); err != nil {
		return l, nil, explainJSON(err)
	}
	switch {
	case l.Export != 0 && l.Export != exportVersion:
		return l, nil, fmt.Errorf("the export is of version %d, and this program reads version %d", l.Export, exportVersion)
	case l == Line{Export: exportVersion, Revision: l.Revision}, l == Line{End: true}:
		return l, nil, nil
	case l.Export != 0 || l.End:
		return l, nil, errors.New(`"quoin_export" and "end" each need a line to themselves`)
	}
	kv = &mvccpb.KeyValue{Version: 1}
	if kv.Key, err = unspell("key", l.Key, l.KeyBase64); err != nil {
		return l, nil, err
	}
	if len(kv.Key) == 0 {
		return l, nil, errors.New("the key is empty")
	}
	if l.Lease != "" {
		id, err := strconv.ParseUint(l.Lease, 16, 64)
		if err != nil {
			return l, nil, fmt.Errorf("the lease %q is not a hexadecimal ID", l.Lease)
		}
		kv.Lease = int64(id)
	}
	kv.Value, err = unspell("value", l.Value, l.ValueBase64)
	return l, kv, err
}

func unspell(name string, text, inBase64 *string) ([]byte, error) {
	switch {
	case (text == nil) == (inBase64 == nil):
		return nil, fmt.Errorf(`it must have one of "%s" and "%[1]s_base64"`, name)
	case text != nil:
		return []byte(*text), nil
	}
	b, err := base64.StdEncoding.DecodeString(*inBase64)
	if err != nil {
		return nil, fmt.Errorf(`"%s_base64": %w`, name, err)
	}
	return b, nil
}

func explainJSON(err error) error {
	const form = `each line must be one JSON object in UTF-8, such as {"key":"/a","value":"1"}`
	if bad, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("%w at byte %d: %s", bad.Err, bad.ByteOffset+1, form)
	}
	bad, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok || bad.JSONPointer == "":
		return errors.New(form)
	case errors.Is(bad, json.ErrUnknownName):
		return fmt.Errorf("unknown field %q", bad.JSONPointer.LastToken())
	}
	return fmt.Errorf("%q must be of the type %s", bad.JSONPointer.LastToken(), strings.TrimLeft(bad.GoType.String(), "*"))
}
