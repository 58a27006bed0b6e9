package config

import (
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

// relativePathsKey lets a config file move together with the files that it names.
const relativePathsKey = "paths-relative-to-config"

// anchorPaths makes the file's relative paths start at its own directory, if it asks for that.
func (r *fileReader) anchorPaths() error {
	asks := func(a assignment) bool { return a.setting.name == relativePathsKey && enables(a.text) }
	if !slices.ContainsFunc(r.found, asks) {
		return nil
	}
	dir, err := filepath.Abs(filepath.Dir(r.name))
	if err != nil {
		return err
	}
	anchor := func(path string) string {
		if filepath.IsAbs(clean(path)) {
			return path
		}
		return filepath.Join(dir, clean(path))
	}
	for i := range r.found {
		switch a := &r.found[i]; {
		case a.setting.value.kind == kindPath, a.setting.name == "backup-url" && !strings.Contains(a.text, "://"):
			a.text = anchor(a.text)
		case a.setting.name == "backup-url":
			a.text = mapBucketFiles(clean(a.text), anchor)
		case a.setting.name == "auth-token":
			commas := strings.Count(a.text, ",")
			if a.text = mapTokenKeys(clean(a.text), anchor); strings.Count(a.text, ",") != commas {
				return fmt.Errorf("%s: a key's path cannot hold a comma, and %s does", a.source, safe(dir))
			}
		case a.setting.name == "log-outputs":
			if a.items == nil {
				a.items = splitList(clean(a.text))
			}
			for j, output := range a.items {
				if output = strings.TrimPrefix(output, "file://"); len(logFiles(Config{LogOutputs: []string{output}})) > 0 {
					a.items[j] = anchor(output)
				}
			}
			a.text = strings.Join(a.items, ",")
		}
	}
	return nil
}

// OptionFiles returns the files that are named among the options of --auth-token and --backup-url.
func (c Config) OptionFiles() (paths []string) {
	collect := func(path string) string {
		paths = append(paths, path)
		return path
	}
	mapTokenKeys(c.AuthToken, collect)
	mapBucketFiles(c.BackupURL, collect)
	return paths
}

func mapTokenKeys(spec string, change func(path string) string) string {
	return mapOptions(spec, ",", []string{"priv-key", "pub-key"}, change)
}

func mapBucketFiles(location string, change func(path string) string) string {
	bucket, query, found := strings.Cut(location, "?")
	if !found {
		return location
	}
	return bucket + "?" + mapOptions(query, "&", []string{"ca-bundle", "credentials-file", "config-file"}, func(escaped string) string {
		path, err := url.QueryUnescape(escaped)
		if err != nil {
			return escaped // for the URL's reader to refuse
		}
		return url.QueryEscape(change(path))
	})
}

// mapOptions changes the values of some names in a list of NAME=VALUE, and keeps all else as it is written.
func mapOptions(list, separator string, names []string, change func(string) string) string {
	options := strings.Split(list, separator)
	for i, option := range options {
		if name, value, _ := strings.Cut(strings.TrimSpace(option), "="); value != "" && slices.Contains(names, name) {
			options[i] = name + "=" + change(value)
		}
	}
	return strings.Join(options, separator)
}
