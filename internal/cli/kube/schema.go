package kube

import (
	_ "embed"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
)

//go:generate go test -tags kubeschema -vet=off -run TestTheSchemaIsThatOfKubernetes -update

// schemaText is made from the Go types of k8s.io/api. Linking those would add 20 MB to the program, and their decoders
// trust their input, and silently drop the fields of a newer API server. Each line is a kind or a message:
//
//	APIVERSION:KIND = MESSAGE
//	MESSAGE NUMBER,NAME,TYPE...
//
// A type may start with [] for a list or {} for a map. It ends in ? if JSON leaves the field out when it is empty.
//
//go:embed schema.txt
var schemaText string

type field struct {
	name      string // as in JSON; empty if its fields are inlined
	of        string
	omitEmpty bool
}

type schema struct {
	kinds    map[string]string
	messages map[string]map[protowire.Number]field
}

// builtIn is parsed at first use, since the server is the same program and has no use for it.
var builtIn = sync.OnceValue(func() schema {
	s := schema{map[string]string{}, map[string]map[protowire.Number]field{}}
	for line := range strings.Lines(schemaText) {
		switch words := strings.Fields(line); {
		case words[0] == "#":
		case len(words) == 3 && words[1] == "=":
			s.kinds[words[0]] = words[2]
		default:
			fields := map[protowire.Number]field{}
			for _, word := range words[1:] {
				parts := strings.Split(word, ",")
				number, _ := strconv.ParseInt(parts[0], 10, 32)
				of, omitEmpty := strings.CutSuffix(parts[2], "?")
				fields[protowire.Number(number)] = field{parts[1], of, omitEmpty}
			}
			s.messages[words[0]] = fields
		}
	}
	return s
})
