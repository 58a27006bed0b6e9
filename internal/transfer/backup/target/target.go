// Package target is where backups are kept: a directory, or a bucket of S3-compatible storage.
//
// A target is a flat set of named files. A file appears whole and durable or not at all. A transfer that makes no
// progress fails, so a target that hangs is reported like one that is down.
//
// Every call, and every Read and Close of an opened file, returns soon after its context ends. A Put or a Delete that
// failed may still take effect, but never in part.
//
// A reader can tell three things apart:
//   - fs.ErrNotExist, from Open alone: the storage itself said that there is no such file.
//   - io.EOF, from Read: all that is stored has been read. If that is too little, the file is damaged.
//   - Any other error says nothing of the file, and may be temporary. It wraps neither of those, nor io.ErrUnexpectedEOF.
package target

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"time"
)

// Target holds files. Its methods may be called from several goroutines.
type Target interface {
	// Put stores what write writes, unless write fails. It calls write at most once, on the caller's goroutine.
	// The writer fails once ctx has ended; whatever else write waits for must end with ctx too.
	Put(ctx context.Context, name string, write func(io.Writer) error) error
	// Open fails with fs.ErrNotExist if there is no such file. Reading only a file's start is cheap.
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	// List returns the files in no particular order.
	List(ctx context.Context) ([]File, error)
	// Delete succeeds if the file does not exist.
	Delete(ctx context.Context, name string) error
	// RemoveUnfinished removes what writers that died long ago left unfinished. ours tells their names from other programs'.
	RemoveUnfinished(ctx context.Context, ours func(name string) bool) error
}

// File is one element of a listing.
type File struct {
	Name string
	Size int64
}

// abandonedAfter is the age at which RemoveUnfinished takes an unfinished file's writer for dead.
const abandonedAfter = 24 * time.Hour

// IsURL reports whether location has a scheme, and so is not a plain path.
func IsURL(location string) bool { return strings.Contains(location, "://") }

// Open returns the target at a path, a file:// URL or an s3:// URL. It reads credentials, but does not connect.
func Open(location string, getenv func(string) string) (Target, error) {
	if location == "" {
		return nil, errors.New("the backup location is empty")
	}
	if !IsURL(location) {
		return newDirectory(location), nil
	}
	u, err := url.Parse(location)
	if err != nil {
		// The parser's error would quote the URL, secret and all.
		return nil, errors.New("the backup URL cannot be parsed; write / + and @ in a secret as %2F %2B and %40")
	}
	switch u.Scheme {
	case "file":
		if u.Host != "" || u.Path == "" || u.RawQuery != "" {
			return nil, errors.New("a file URL must be file:// and an absolute path, such as file:///var/backups/quoin")
		}
		return newDirectory(u.Path), nil
	case "s3":
		return openS3(u, getenv)
	}
	return nil, fmt.Errorf("a backup URL must start with s3:// or file://, not %s://", u.Scheme)
}

// Check finds the mistakes in a location that show without credentials or files, which only another machine may have.
func Check(location string) error {
	u, err := url.Parse(location)
	if err != nil || u.Scheme != "s3" {
		_, err := Open(location, nil)
		return err
	}
	query, err := parseQuery(u)
	if err == nil && query["endpoint"] != "" {
		_, err = parseEndpoint("S3", query["endpoint"])
	}
	return err
}

// Redact returns a location without the credentials and settings that it may hold.
func Redact(location string) string {
	scheme, rest, ok := strings.Cut(location, "://")
	if !ok || scheme == "file" {
		return location
	}
	rest = rest[strings.LastIndex(rest, "@")+1:]
	rest, _, _ = strings.Cut(rest, "?")
	return scheme + "://" + rest
}
