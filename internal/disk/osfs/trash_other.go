//go:build !linux

package osfs

import (
	"io/fs"
	"os"
)

// unreachable cannot tell whether somebody still reads the file.
func unreachable(*os.File, fs.FileInfo) bool { return false }
