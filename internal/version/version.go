// Package version says which Quoin this is.
package version

import "runtime/debug"

const module = "github.com/quoinkv/quoin"

// release is set by the linker in packaged builds.
var release string

// String returns Quoin's own version: the release, or else what the Go toolchain recorded of the module.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "dev"
}
