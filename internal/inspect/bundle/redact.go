package bundle

import (
	"context"
	"io"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/logging"
)

const hidden = "(hidden)"

var (
	// After one of these comes another's account: the store's of damage, which may quote rows and their checksums, or
	// an object store's, which may repeat the credentials that it was sent.
	foreignReport = regexp.MustCompile(`(?:state|state on disk|database) is damaged(?::| \()|storage engine stopped:|\bpebble[\w/]*:|s3://\S*: |get credentials:`)
	// plainCauses are the words that such an account may keep.
	plainCauses = regexp.MustCompile(`checksum mismatch|no space left on device|input/output error|permission denied|too many open files|` +
		`connection refused|connection reset|no such host|i/o timeout|deadline exceeded|unknown authority|HTTP status \d{3}|` +
		`AccessDenied|NoSuchBucket|InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|PermanentRedirect|RequestTimeTooSkewed|SlowDown`)

	// Errors quote whatever came from outside. A quote that never closes lasts to the end.
	quotation = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"?`)
	quotedURL = regexp.MustCompile(`^"https?://[\w.:\[\]-]+["/?]`)
	digest    = regexp.MustCompile(`(?i)\b(hash|digest|checksum) (?:0x)?[0-9a-f]{5,}\b`)
	userInfo  = regexp.MustCompile(`(://)\S*@|[^\s:/=]+:[^\s/]\S*@`)
	query     = regexp.MustCompile(`(://[^\s?#]*[?#])\S+`)
	// arguments are what a stack trace has at the end of a function's line.
	arguments = regexp.MustCompile(`(?m)\([^()]*\)$`)
)

// A Redactor makes text fit for a bug report.
type Redactor struct {
	// Names are those of the members, which alone may stand in quotes.
	Names []string
}

// Text returns a message or an error without what it may repeat of the data, and without credentials and digests.
func (r Redactor) Text(text string) string {
	text, report := strings.ToValidUTF8(text, "?"), ""
	if at := foreignReport.FindStringIndex(text); at != nil {
		report = " " + hidden
		if cause := plainCauses.FindString(text[at[1]:]); cause != "" {
			report += " " + cause
		}
		text = strings.TrimRight(text[:at[1]], " (")
	}
	text = quotation.ReplaceAllStringFunc(text, func(quoted string) string {
		if slices.Contains(r.Names, strings.Trim(quoted, `"`)) {
			return quoted
		}
		if origin := quotedURL.FindString(quoted); origin != "" && !strings.Contains(quoted, "@") {
			return origin[:len(origin)-1] + `"`
		}
		return hidden
	})
	return digest.ReplaceAllString(hideCredentials(text), "$1 "+hidden) + report
}

func hideCredentials(text string) string {
	return query.ReplaceAllString(userInfo.ReplaceAllString(text, "${1}"+hidden+"@"), "${1}"+hidden)
}

// WriteLog writes records as a member's log does, in JSON.
func (r Redactor) WriteLog(w io.Writer, records []slog.Record) error {
	out := logging.NewJSONHandler(w, slog.LevelDebug)
	for _, record := range records {
		fit := slog.NewRecord(record.Time, record.Level, r.Text(record.Message), 0)
		for a := range record.Attrs {
			switch {
			case a.Key == "key", a.Key == "prefix", a.Key == "user", a.Key == "key_encryption_key",
				a.Key == "cause" && strings.Contains(record.Message, "panicked"):
				a.Value = slog.StringValue(hidden)
			case a.Key == "stack":
				a.Value = slog.StringValue(arguments.ReplaceAllString(a.Value.String(), "(...)"))
			case a.Value.Kind() == slog.KindString:
				a.Value = slog.StringValue(r.Text(a.Value.String()))
			}
			fit.AddAttrs(a)
		}
		if err := out.Handle(context.Background(), fit); err != nil {
			return err
		}
	}
	return nil
}

// RedactStatus leaves of a status what any user may see, and passes each of its texts through a Redactor.
func RedactStatus(c *inspectpb.Cluster) {
	inspect.Redact(c)
	var r Redactor
	for _, m := range c.Members {
		r.Names = append(r.Names, m.Name)
	}
	_ = protorange.Range(c.ProtoReflect(), func(path protopath.Values) error { // it fails only if this function does
		last := path.Index(-1)
		text, isText := last.Value.Interface().(string)
		if !isText {
			return nil
		}
		switch fit, parent := protoreflect.ValueOfString(r.Text(text)), path.Index(-2).Value; last.Step.Kind() {
		case protopath.FieldAccessStep:
			parent.Message().Set(last.Step.FieldDescriptor(), fit)
		case protopath.ListIndexStep:
			parent.List().Set(last.Step.ListIndex(), fit)
		case protopath.MapIndexStep:
			parent.Map().Set(last.Step.MapIndex(), fit)
		}
		return nil
	})
}
