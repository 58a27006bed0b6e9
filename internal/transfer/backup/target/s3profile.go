package target

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

// A section maps keys to values. One that is nested, as addressing_style is under s3, has a key like s3.addressing_style.
type section map[string]string

// awsFiles is the content of AWS's config and credentials files, merged. It is read here because the INI library quotes
// lines in its errors, secrets and all, and cuts a secret short at a # or a semicolon.
type awsFiles struct {
	// sections are named as in a config file: "profile default", "services local".
	sections map[string]section
	// ssoFiles has the file that sets up single sign-on, by profile section.
	ssoFiles map[string]string
	// searched lists the paths that were tried.
	searched []string
}

// readAWSFiles reads the files that are named, which must exist, or else the usual ones, which need not.
func readAWSFiles(query s3Query, getenv func(string) string) (awsFiles, error) {
	files := awsFiles{sections: map[string]section{}, ssoFiles: map[string]string{}}
	home := getenv("HOME")
	if query["credentials-file"] != "" {
		// Whoever runs the command may have a default profile that has nothing to do with this file.
		home = ""
	}
	for _, file := range []struct{ kind, named string }{
		{"config", cmp.Or(query["config-file"], getenv("AWS_CONFIG_FILE"))},
		{"credentials", cmp.Or(query["credentials-file"], getenv("AWS_SHARED_CREDENTIALS_FILE"))},
	} {
		if file.named == "" && home == "" {
			continue
		}
		path := cmp.Or(file.named, filepath.Join(home, ".aws", file.kind))
		files.searched = append(files.searched, path)
		err := files.add(path, file.kind == "credentials")
		// A service is often barred from its home, and has its credentials elsewhere.
		optional := file.named == "" && (durable.Absent(err) || file.kind == "config" && errors.Is(err, fs.ErrPermission))
		if err != nil && !optional {
			return files, fmt.Errorf("the %s file for S3: %w", file.kind, err)
		}
	}
	return files, nil
}

// add lays a file over what was read before. In a credentials file, a profile's heading needs no "profile".
func (f awsFiles) add(path string, bareProfiles bool) error {
	text, err := readText(path)
	if err != nil {
		return err
	}
	sections, err := parseSections(text, bareProfiles)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for name, s := range sections {
		if f.sections[name] == nil {
			f.sections[name] = section{}
		}
		if s["aws_access_key_id"] != "" {
			// A token and a secret are of use only with their own key.
			delete(f.sections[name], "aws_secret_access_key")
			delete(f.sections[name], "aws_session_token")
		}
		maps.Copy(f.sections[name], s)
		if s["sso_role_name"] != "" {
			f.ssoFiles[name] = path
		}
	}
	return nil
}

func (f awsFiles) profile(name string) section { return f.sections["profile "+name] }

// endpoint returns what a profile gives as the address of a service.
func (f awsFiles) endpoint(profile section, service string) string {
	return cmp.Or(f.sections["services "+profile["services"]][service+".endpoint_url"], profile["endpoint_url"])
}

var (
	comment = regexp.MustCompile(`(^|\s)[#;].*`)
	heading = regexp.MustCompile(`^\[([^\]]*)\]([#;].*)?$`)
	setting = regexp.MustCompile(`^([^=:\[]+?)\s*[=:]\s*(.*)$`)
	quoted  = regexp.MustCompile(`^"([^"]*)"$|^'([^']*)'$`)
)

func parseSections(text string, bareProfiles bool) (map[string]section, error) {
	sections := map[string]section{}
	// Keys above the first heading belong to nothing.
	current := section{}
	// parent is the last key that had no value. Lines that are indented further are nested under it.
	parent, parentIndent := "", 0
	for i, raw := range strings.Split(text, "\n") {
		line := strings.TrimSpace(comment.ReplaceAllString(raw, ""))
		if line == "" {
			continue
		}
		if m := heading.FindStringSubmatch(line); m != nil {
			name := strings.Join(strings.Fields(m[1]), " ")
			if name == "default" || bareProfiles && !strings.HasPrefix(name, "profile ") {
				name = "profile " + name
			}
			if sections[name] == nil {
				sections[name] = section{}
			}
			current, parent = sections[name], ""
			continue
		}
		m := setting.FindStringSubmatch(line)
		if m == nil {
			return nil, fmt.Errorf("line %d is neither [SECTION] nor KEY = VALUE", i+1)
		}
		key, value := strings.ToLower(m[1]), m[2]
		// A command's quotes hold its words together.
		if key != "credential_process" {
			value = quoted.ReplaceAllString(value, "$1$2")
		}
		switch indent := len(raw) - len(strings.TrimLeft(raw, " \t")); {
		case parent != "" && indent > parentIndent:
			current[parent+"."+key] = value
		case value == "":
			parent, parentIndent = key, indent
		default:
			current[key], parent = value, ""
		}
	}
	return sections, nil
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "")

// readText returns a file without byte order marks, and with Unix's line ends.
func readText(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	if strings.ContainsRune(string(content), 0) {
		return "", fmt.Errorf("%s is UTF-16 or binary; save it as UTF-8 text", path)
	}
	return lineEnds.Replace(string(content)), nil
}
