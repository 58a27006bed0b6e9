package bench

import (
	"testing"
)

// Keys are named as Kubernetes names them: an application has the objects below, and lives in one of the namespaces.
const (
	registry, registryEnd = "/registry/", "/registry0"

	namespaces = 4096
	// wordValues is how many numbers appendWord tells apart.
	wordValues = 1 << 18
	maxNames   = namespaces * wordValues
)

// tail is what follows the application's name in an object's.
type tail int

const (
	noTail tail = iota
	replicaSetTail
	podTail
	eventTail
	generatedTail
)

var objects = [...]struct {
	resource, suffix string
	tail             tail
}{
	{"pods", "", podTail}, {"pods", "", podTail}, {"pods", "", podTail}, {"pods", "", podTail}, {"pods", "", podTail}, {"pods", "", podTail},
	{"events", "", eventTail}, {"events", "", eventTail}, {"events", "", eventTail}, {"events", "", eventTail}, {"events", "", eventTail},
	{"replicasets", "", replicaSetTail}, {"deployments", "", noTail},
	{"services/specs", "", noTail}, {"services/endpoints", "", noTail}, {"endpointslices", "", generatedTail},
	{"secrets", "-tls", noTail}, {"secrets", "-token", generatedTail}, {"configmaps", "-config", noTail}, {"serviceaccounts", "", noTail},
}

var (
	stages = [...]string{"-prod", "-staging", "-dev", "-system"}
	roles  = [...]string{"-api", "-web", "-worker", "-gateway", "-cache", "-controller", "-db", "-exporter"}
)

// names is so many different keys. Each is computed from its number, so that fifty million take no memory.
type names int

// append appends the nth key. Consecutive ones are of different applications, in different namespaces.
func (count names) append(b []byte, n int) []byte {
	const prime = 2654435761 // above maxNames, which makes the product a permutation
	place := uint64(n) * prime % uint64(count)
	app, slot := place/uint64(len(objects)), place%uint64(len(objects))
	namespace, object := app%namespaces, &objects[slot]
	ofNamespace, ofApp := mix(namespace), mix(^app)

	b = append(append(append(b, registry...), object.resource...), '/')
	b = append(appendWord(b, namespace, ofNamespace), stages[ofNamespace>>32%uint64(len(stages))]...)
	b = append(appendWord(append(b, '/'), app/namespaces+ofNamespace, ofApp), roles[ofApp>>32%uint64(len(roles))]...)
	b = append(b, object.suffix...)
	hash := mix(ofApp)
	if object.tail == replicaSetTail || object.tail == podTail || object.tail == eventTail {
		b = appendRandom(append(b, '-'), hash, 10)
	}
	if object.tail == podTail || object.tail == eventTail || object.tail == generatedTail {
		// The first character is the slot's, in an order of the application's own, so no two pods share even that.
		b = appendRandom(appendRandom(append(b, '-'), hash>>8+slot, 1), mix(hash+slot), 4)
	}
	if object.tail == eventTail { // the time in nanoseconds
		b = append(b, ".18"...)
		for i, digits := 0, mix(hash-slot); i < 14; i, digits = i+1, digits>>4 {
			b = append(b, "0123456789abcdef"[digits&15])
		}
	}
	return b
}

// appendWord appends three syllables that spell id, and up to three letters more.
func appendWord(b []byte, id, random uint64) []byte {
	const consonants, vowels, odd = "bcdfghklmnprstvz", "aeio", 0x2f0b5
	id = id * odd % wordValues
	id ^= id >> 9
	for range 3 {
		b, id = append(b, consonants[id&15], vowels[id>>4&3]), id>>6
	}
	for range random & 3 {
		random >>= 5
		b = append(b, 'a'+byte(random%26))
	}
	return b
}

// appendRandom appends characters of the kind that Kubernetes generates names from.
func appendRandom(b []byte, random uint64, length int) []byte {
	const alphabet = "bcdfghjklmnpqrstvwxz2456789"
	for range length {
		b, random = append(b, alphabet[random%uint64(len(alphabet))]), random/uint64(len(alphabet))
	}
	return b
}

// mix is SplitMix64's step.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func TestNamesDifferAndAreOfUsualLength(t *testing.T) {
	const count names = 200_003
	seen, bytes := make(map[string]bool, count), 0
	for n := range int(count) {
		key := string(count.append(nil, n))
		if seen[key] {
			t.Fatalf("%s comes twice", key)
		} else if n < 8 {
			t.Log(key)
		}
		seen[key], bytes = true, bytes+len(key)
	}
	if mean := bytes / int(count); mean < 55 || mean > 70 {
		t.Errorf("a key has %d bytes on average", mean)
	}
	words := make(map[string]bool, wordValues)
	for id := range uint64(wordValues) {
		words[string(appendWord(nil, id, 0))] = true
	}
	if len(words) != wordValues {
		t.Errorf("there are %d words, so two applications of a larger cluster may have one name", len(words))
	}
}
