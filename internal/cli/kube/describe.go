package kube

import "github.com/quoinkv/quoin/internal/inspect/objects"

// Describe is an objects.Describer.
func Describe(key, value, earlier []byte, showSecrets bool) objects.Description {
	o, ok := Decode(key, value, showSecrets)
	if !ok {
		return objects.Description{}
	}
	d := objects.Description{YAML: o.YAML()}
	if !showSecrets {
		whole, _ := Decode(key, value, true)
		d.Masked = whole.YAML() != d.YAML || o.Note != "" && isSecret(o.APIVersion, o.Kind) // bytes that cannot be decoded may hold it
	}
	if was, ok := Decode(key, earlier, showSecrets); ok {
		for _, c := range Compare(was, o) {
			d.Fields = append(d.Fields, objects.Field(c))
		}
	}
	return d
}
