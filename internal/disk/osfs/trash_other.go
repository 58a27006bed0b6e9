//go:build !linux

package osfs

import (
	"io/fs"
	"os"
)

// unreferenced cannot tell whether somebody still reads the file.
func unreferenced(*os.File, fs.FileInfo) bool { return false }
