//go:build !unix

package api

import "time"

// processCPU does not know, so floods are held to the pacer's highest rate.
func processCPU() time.Duration { return 0 }
