package kube

import (
	"regexp"
	"slices"
	"strings"
)

const maskedText = "(hidden)"

// A masked value can be compared, and is never shown.
type masked struct{ value any }

func (masked) MarshalYAML() (any, error) { return maskedText, nil }
func (masked) String() string            { return maskedText }

func isSecret(apiVersion, kind string) bool { return apiVersion == "v1" && kind == "Secret" }

// maskSecrets masks each Secret at or below node, as a custom resource may carry some. It reports whether it hid any data.
func maskSecrets(node any) (found bool) {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			found = maskSecrets(child) || found
		}
	case map[string]any:
		if isSecret(stringAt(node, "apiVersion"), stringAt(node, "kind")) && isMoreThanReference(node) {
			maskSecret(node)
			return true
		}
		for _, child := range node {
			found = maskSecrets(child) || found
		}
		if found {
			maskAnnotations(node)
		}
	}
	return found
}

// isMoreThanReference tells a Secret from an owner reference or an event's subject, which have its apiVersion and kind.
func isMoreThanReference(node map[string]any) bool {
	return node["metadata"] != nil || node["data"] != nil || node["stringData"] != nil
}

// maskSecret hides all but what is known to be harmless.
func maskSecret(secret map[string]any) {
	for field, value := range secret {
		switch entries, isMap := value.(map[string]any); {
		case slices.Contains([]string{"apiVersion", "kind", "type", "immutable"}, field):
		case field == "metadata" && isMap:
			maskMetadata(entries)
		case (field == "data" || field == "stringData") && isMap:
			maskEntries(entries, func(string) bool { return false })
		default:
			secret[field] = masked{value}
		}
	}
	maskAnnotations(secret)
}

var harmlessMetadata = strings.Fields(`name generateName namespace uid resourceVersion generation selfLink creationTimestamp
	deletionTimestamp deletionGracePeriodSeconds labels ownerReferences finalizers managedFields`)

// maskMetadata allows for damage, which can turn an annotation into another field.
func maskMetadata(metadata map[string]any) {
	for name, value := range metadata {
		if name == "annotations" && isMap(value) {
			continue
		}
		if !slices.Contains(harmlessMetadata, name) || !holdsOnlyNames(value) {
			metadata[name] = masked{value}
		}
	}
}

var namePattern = regexp.MustCompile(`^[\w ./:+-]*$`)

func holdsOnlyNames(node any) bool {
	switch node := node.(type) {
	case string:
		return namePattern.MatchString(node)
	case []any:
		return !slices.ContainsFunc(node, func(item any) bool { return !holdsOnlyNames(item) })
	case map[string]any:
		for key, value := range node {
			if key != "fieldsV1" && (!holdsOnlyNames(key) || !holdsOnlyNames(value)) {
				return false
			}
		}
	}
	return true
}

// maskAnnotations goes by a list of harmless ones. kubectl is only one of the tools that keep a copy of the object in
// an annotation, and others compress theirs, or keep a hash.
func maskAnnotations(object map[string]any) {
	maskEntries(mapAt(mapAt(object, "metadata"), "annotations"), func(name string) bool {
		return slices.ContainsFunc([]string{"kubernetes.io/service-account.", "kubernetes.io/description", "meta.helm.sh/", "cert-manager.io/"},
			func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
}

func maskEntries(entries map[string]any, harmless func(name string) bool) {
	for name, value := range entries {
		if !harmless(name) {
			entries[name] = masked{value}
		}
	}
}
