package config

import (
	"path/filepath"
	"slices"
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
	for i, a := range r.found {
		if path := clean(a.text); a.setting.value.kind == kindPath && !filepath.IsAbs(path) {
			r.found[i].text = filepath.Join(dir, path)
		}
	}
	return nil
}
