package join

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/state/auth"
)

const maxRootUsersBytes = 64 << 10

// bcryptHash is stricter than the bcrypt package, which finds out only at a login that a hash is cut short.
var bcryptHash = regexp.MustCompile(`^\$2[aby]\$(0[4-9]|[12]\d|3[01])\$[./A-Za-z0-9]{53}$`)

// ReadRootUsers reads the file that --initial-root-users-file names. For an empty path it returns none.
func ReadRootUsers(path string) ([]*authpb.User, error) {
	if path == "" {
		return nil, nil
	}
	text, err := durable.ReadFile(vfs.Default, path, maxRootUsersBytes)
	if err != nil {
		return nil, fmt.Errorf("--initial-root-users-file: %w", err)
	}
	users, err := parseRootUsers(string(text))
	if err != nil {
		return nil, fmt.Errorf("--initial-root-users-file: %s: %w", path, err)
	}
	return users, nil
}

// parseRootUsers returns the users by name. Its errors quote nothing, as a password may have slipped in.
func parseRootUsers(text string) ([]*authpb.User, error) {
	hashes := map[string]string{}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, hash, hasPassword := strings.Cut(line, ":")
		name, hash = strings.TrimSpace(name), strings.TrimSpace(hash)
		odd := func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune(` $,;="'`, r) }
		switch _, repeated := hashes[name]; {
		case name == "" || len(name) > maxTextBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, odd):
			return nil, fmt.Errorf("line %d is neither NAME nor NAME:BCRYPT-HASH, in UTF-8", i+1)
		case hasPassword && !bcryptHash.MatchString(hash):
			return nil, fmt.Errorf("line %d has no bcrypt hash after its colon; `htpasswd -nB NAME` prints such a line", i+1)
		case repeated:
			return nil, fmt.Errorf("line %d names a user again", i+1)
		}
		hashes[name] = hash
	}
	if _, listed := hashes[auth.Root]; !listed {
		return nil, errors.New("it has no line for the user root, which auth needs")
	}
	var users []*authpb.User
	for _, name := range slices.Sorted(maps.Keys(hashes)) {
		users = append(users, &authpb.User{
			Name: []byte(name), Password: []byte(hashes[name]), Roles: []string{auth.Root},
			Options: &authpb.UserAddOptions{NoPassword: hashes[name] == ""},
		})
	}
	return users, nil
}

// fingerprint lets servers see that they would found different states, before either has. It is empty for no users.
func fingerprint(users []*authpb.User) string {
	if len(users) == 0 {
		return ""
	}
	sum := sha256.New()
	for _, u := range users {
		fmt.Fprintf(sum, "%s:%s\n", u.Name, u.Password)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}
