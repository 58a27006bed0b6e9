package kube

import "strings"

// An object past one of these gets a note in place of its content.
const (
	maxBytes  = 4 << 20 // the API server takes requests of 3 MiB
	maxFields = 200_000
	maxDepth  = 200
	// maxPathBytes bounds the sum of the paths of all lines. YAML's indentation and Compare's paths grow with it.
	maxPathBytes = 32 << 20
)

func checkSize(fields map[string]any) error {
	var count, pathBytes int
	var fits func(node any, depth, path int) bool
	fits = func(node any, depth, path int) bool {
		count++
		pathBytes += path
		switch node := node.(type) {
		case string:
			pathBytes += 2 * depth * strings.Count(node, "\n")
		case map[string]any:
			for key, child := range node {
				if !fits(child, depth+1, path+len(key)+2) {
					return false
				}
			}
		case []any:
			for _, child := range node {
				label := 0
				for _, key := range listKeys {
					label = max(label, len(itemLabel(child, key)))
				}
				if !fits(child, depth+1, path+label+2) {
					return false
				}
			}
		}
		return count <= maxFields && depth <= maxDepth && pathBytes <= maxPathBytes
	}
	if !fits(fields, 0, 0) {
		return errTooLarge
	}
	return nil
}
