// Package objects lets the quoin program give its members a reader of Kubernetes objects, which a program that embeds
// Quoin is spared.
package objects

import "context"

// A Field differs between two versions of an object. From is empty if it was added, and To if it was removed.
type Field struct{ Path, From, To string }

// Description is empty for a value that is no object.
type Description struct {
	YAML string
	// Masked says that some of the value is not shown.
	Masked bool
	// Fields is nil unless the earlier value is an object too.
	Fields []Field
}

// A Describer describes a key's value, and how it differs from an earlier one, which may be nil.
type Describer func(key, value, earlier []byte, showSecrets bool) Description

type contextKey struct{}

// With gives d to the members that are started with the context.
func With(ctx context.Context, d Describer) context.Context {
	return context.WithValue(ctx, contextKey{}, d)
}

// From returns the context's Describer, or one that only hides Secrets.
func From(ctx context.Context) Describer {
	if d, ok := ctx.Value(contextKey{}).(Describer); ok {
		return d
	}
	return hideSecrets
}
