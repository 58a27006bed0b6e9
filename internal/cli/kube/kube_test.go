package kube

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protowire"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	kubejson "k8s.io/apimachinery/pkg/util/json"
)

const (
	secretPath = "/registry/secrets/default/db"
	widgetPath = "/registry/test.example/widgets/default/w"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func envelope(apiVersion, kind string, raw []byte) []byte {
	unknown := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: raw}
	return append([]byte(protobufPrefix), must(unknown.Marshal())...)
}

// nested is content in a field, in a field, and so on.
func nested(content []byte, numbers ...protowire.Number) []byte {
	for _, number := range slices.Backward(numbers) {
		content = protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
	}
	return content
}

func deployment(replicas int32, containers ...corev1.Container) []byte {
	d := appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web", ManagedFields: []metav1.ManagedFieldsEntry{{Manager: fmt.Sprint("tool-", replicas)}}}}
	d.Spec.Replicas, d.Spec.Template.Spec.Containers = &replicas, containers
	return envelope("apps/v1", "Deployment", must(d.Marshal()))
}

func secret(password string) *corev1.Secret {
	return &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: "db", Annotations: map[string]string{
			corev1.LastAppliedConfigAnnotation: `{"stringData":{"password":"` + password + `"}}`, "meta.helm.sh/release-name": "shop",
		}},
		Data: map[string][]byte{"password": []byte(password), "user": []byte("admin")},
		Type: corev1.SecretTypeOpaque,
	}
}

func widget(spec string) []byte {
	return []byte(`{"apiVersion":"test.example/v1","kind":"Widget","metadata":{"name":"w"},"spec":` + spec + "}\n")
}

func asCBOR(document []byte) []byte {
	var fields map[string]any
	if err := kubejson.Unmarshal(document, &fields); err != nil {
		panic(err)
	}
	return append([]byte(cborPrefix), must(cbor.Marshal(fields))...)
}

func read(t *testing.T, key string, value []byte) Object {
	t.Helper()
	o, ok := Decode([]byte(key), value, false)
	if !ok {
		t.Fatalf("%q is no object", value)
	}
	return o
}

func expect[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func goList(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(out))
}

func TestTheLibraryDoesNotDependOnKubernetes(t *testing.T) {
	deps := goList(t, "-deps", "github.com/quoinkv/quoin", "github.com/quoinkv/quoin/quointest")
	if !strings.Contains(deps, "go.etcd.io/raft") || strings.Contains(deps, "k8s.io/") {
		t.Errorf("the library depends on:\n%s", deps)
	}
}

// k8s.io/api has a sample of each kind with every field set, in protobuf and in JSON.
func TestEveryBuiltInKindReadsAsItsJSON(t *testing.T) {
	samples := must(filepath.Glob(filepath.Join(goList(t, "-m", "-f", "{{.Dir}}", "k8s.io/api"), "testdata/HEAD/*.pb")))
	if len(samples) < 150 {
		t.Fatalf("only %d samples", len(samples))
	}
	for _, path := range samples {
		got, _ := Decode(nil, must(os.ReadFile(path)), true)
		var want map[string]any
		if err := kubejson.Unmarshal(must(os.ReadFile(strings.TrimSuffix(path, "pb")+"json")), &want); err != nil {
			t.Fatal(err)
		}
		if mapAt(want, "metadata")["name"] == nil { // a part of a request
			continue
		}
		shortenManagedFields(want)
		if !reflect.DeepEqual(want, got.fields) {
			t.Errorf("%s: %s\n%s", filepath.Base(path), got.Note, cmp.Diff(want, got.fields))
		}
		var parsed map[string]any
		if err := yaml.Unmarshal([]byte(got.YAML()), &parsed); err != nil || !bytes.Equal(must(json.Marshal(parsed)), must(json.Marshal(want))) {
			t.Errorf("%s: the YAML says something else: %v", filepath.Base(path), err)
		}
	}
}

// Protobuf has every field that is no pointer, where JSON leaves most empty ones out.
func TestEmptyFieldsAreLeftOutAsInJSON(t *testing.T) {
	d := appsv1.Deployment{TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}}
	d.Spec.Replicas, d.Spec.Selector = new(int32), &metav1.LabelSelector{}
	d.Spec.Template.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{HostPort: -1}}}}
	d.Status.Conditions = []appsv1.DeploymentCondition{{}}
	expect(t, read(t, "", envelope("apps/v1", "Deployment", must(d.Marshal()))).fields, must(runtime.DefaultUnstructuredConverter.ToUnstructured(&d)))
}

func TestCustomResources(t *testing.T) {
	document := widget(`{"big":9007199254740993,"ratio":0.5,"tags":["a","1"]}`)
	for _, value := range [][]byte{document, asCBOR(document)} {
		expect(t, read(t, "/other-prefix/test.example/widgets/default/w", value).YAML(), `apiVersion: test.example/v1
kind: Widget
metadata:
  name: w
spec:
  big: 9007199254740993
  ratio: 0.5
  tags:
  - a
  - "1"
`)
	}
	expect(t, Compare(read(t, widgetPath, document), read(t, widgetPath, asCBOR(document))), nil)
}

func TestOtherValuesAreNoObjects(t *testing.T) {
	for _, value := range []string{
		"", "k8s", "text", "{", `{"a":1}`, `[1]`, `{"apiVersion":"v1","kind":"Thing"}`, `{"apiVersion":2,"kind":"Thing","metadata":{"name":"config"}}`,
		string(widget("1")), string(asCBOR([]byte(`{"apiVersion":"v1"}`))), cborPrefix,
	} {
		if o, ok := Decode([]byte("/app/secrets/db/config"), []byte(value), false); ok {
			t.Errorf("%q is taken for %+v", value, o)
		}
	}
	if _, ok := Decode([]byte(secretPath), nil, false); ok {
		t.Error("a deletion is taken for a Secret")
	}
}

func TestNotes(t *testing.T) {
	whole := deployment(1)
	for value, want := range map[string]string{
		"k8s:enc:aescbc:v1:key1:\x00\xff:":            "# encrypted by the API server (provider aescbc, key key1)\n",
		"k8s:enc:kms:v2:vault:\n\x01":                 "# encrypted by the API server (provider kms v2, plugin vault)\n",
		"k8s:enc:\x1b[2J":                             "# encrypted by the API server\n",
		string(envelope("apps/v9", "New", []byte{8})): "apiVersion: apps/v9\nkind: New\n# " + errUnknownKind.Error() + "\n",
		string(whole[:len(whole)-9]):                  "apiVersion: apps/v1\nkind: Deployment\n# " + errDamaged.Error() + "\n",
		protobufPrefix:                                "# " + errDamaged.Error() + "\n",
	} {
		o := read(t, "/registry/things/a", []byte(value))
		expect(t, o.YAML(), want)
		expect(t, Compare(o, o), nil)
		expect(t, Compare(read(t, "", whole), o), []Change{{"(content)", "a readable Deployment", o.Note}})
	}
	first, second := read(t, secretPath, []byte("k8s:enc:aesgcm:v1:k:1")), read(t, secretPath, []byte("k8s:enc:aesgcm:v1:k:2"))
	expect(t, Compare(first, second), []Change{{"(content)", "encrypted by the API server (provider aesgcm, key k)", "(other bytes)"}})
}

func TestCompareDeployments(t *testing.T) {
	before := deployment(2, corev1.Container{Name: "app", Image: "app:1"})
	after := deployment(5, corev1.Container{Name: "proxy"}, corev1.Container{Name: "app", Image: "app:2"})
	expect(t, Compare(read(t, "", before), read(t, "", after)), []Change{
		{"spec.replicas", "2", "5"},
		{"spec.template.spec.containers[name=app].image", "app:1", "app:2"},
		{"spec.template.spec.containers[name=proxy].name", "", "proxy"},
		{"spec.template.spec.containers[name=proxy].resources", "", "{}"},
	})
}

func TestCompare(t *testing.T) {
	long := strings.Repeat("é", 200)
	for _, c := range []struct {
		from, to string
		want     []Change
	}{
		{`{"a":1}`, `{"a":"1"}`, []Change{{"spec.a", "1", `"1"`}}},
		{`{"a":1}`, `{"a":1.0}`, []Change{{"spec.a", "1", "1.0"}}},
		{`{"a":""}`, `{"b":null}`, []Change{{"spec.a", `""`, ""}, {"spec.b", "", "null"}}},
		{`{}`, `{"a.b/c":"x\ny"}`, []Change{{`spec["a.b/c"]`, "", `"x\ny"`}}},
		{`{"a":{"b":1}}`, `{"a":[]}`, []Change{{"spec.a", "{b: 1}", "[]"}}},
		{`["a","b"]`, `["b"]`, []Change{{"spec", "[a, b]", "[b]"}}},
		{`[{"type":"A","ok":true},{"type":"B"}]`, `[{"type":"B"},{"type":"A","ok":false}]`,
			[]Change{{"spec[type=A].ok", "true", "false"}, {"spec (order)", "type=A, type=B", "type=B, type=A"}}},
		{`[{"name":"a","v":1},{"name":"a","v":2}]`, `[{"name":"a","v":3},{"name":"a","v":2}]`, []Change{{"spec[0].v", "1", "3"}}},
		{`[{"v":1},{"v":2},{"v":3}]`, `[{"v":1},{"v":3}]`, []Change{{"spec[1].v", "2", ""}}},
		{`"` + long + "1" + long + `"`, `"` + long + "2" + long + `"`,
			[]Change{{"spec", `"…` + long[:60] + "1" + long[:60] + `…"`, `"…` + long[:60] + "2" + long[:60] + `…"`}}},
	} {
		expect(t, Compare(read(t, widgetPath, widget(c.from)), read(t, widgetPath, widget(c.to))), c.want)
	}
}

func TestFieldsOfANewerServerAreShown(t *testing.T) {
	pod := func(text string) Object {
		second := slices.Concat(nested([]byte("app"), 1), nested([]byte(text), 900), nested([]byte{0, 1}, 901))
		return read(t, "", envelope("v1", "Pod", nested(slices.Concat(nested([]byte("first"), 2, 1), nested(second, 2)), 2)))
	}
	if text := pod("old").YAML(); !strings.Contains(text, "  - (unknown field 900): old\n    (unknown field 901): base64:AAE=\n    name: app\n") {
		t.Error(text)
	}
	expect(t, Compare(pod("old"), pod("new")), []Change{{"spec.containers[name=app].(unknown field 900)", "old", "new"}})
}

func leaks(o Object, password string) bool {
	shown := fmt.Sprint(o.APIVersion, o.Kind, o.Note, o.YAML(), Compare(Object{}, o))
	return strings.Contains(shown, password) || strings.Contains(shown, base64.StdEncoding.EncodeToString([]byte(password)))
}

func TestSecretsAreMasked(t *testing.T) {
	for name, encode := range map[string]func(*corev1.Secret) []byte{
		"protobuf": func(s *corev1.Secret) []byte { return envelope("v1", "Secret", must(s.Marshal())) },
		"JSON":     func(s *corev1.Secret) []byte { return must(json.Marshal(s)) },
		"CBOR":     func(s *corev1.Secret) []byte { return asCBOR(must(json.Marshal(s))) },
	} {
		t.Run(name, func(t *testing.T) {
			value := encode(secret("swordfish"))
			before := read(t, "/any/prefix/db", value)
			expect(t, before.YAML(), `apiVersion: v1
data:
  password: (hidden)
  user: (hidden)
kind: Secret
metadata:
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: (hidden)
    meta.helm.sh/release-name: shop
  name: db
type: Opaque
`)
			expect(t, Compare(before, read(t, secretPath, encode(secret("other")))), []Change{
				{"data.password", "(hidden)", "(hidden, changed)"},
				{`metadata.annotations["kubectl.kubernetes.io/last-applied-configuration"]`, "(hidden)", "(hidden, changed)"},
			})
			if shown, _ := Decode([]byte(secretPath), value, true); !strings.Contains(shown.YAML(), "password: c3dvcmRmaXNo\n") {
				t.Errorf("when asked for:\n%s", shown.YAML())
			}
			for i := range value {
				damaged := [][]byte{value[:i+1], value[i:]}
				for bit := range 8 {
					flipped := slices.Clone(value)
					flipped[i] ^= 1 << bit
					damaged = append(damaged, flipped)
				}
				for _, value := range damaged {
					if o := read(t, secretPath, value); leaks(o, "swordfish") {
						t.Fatalf("%q leaks:\n%s", value, o.YAML())
					}
				}
			}
		})
	}
}

func TestSecretsAreMaskedInOddPlaces(t *testing.T) {
	document := must(json.Marshal(secret("swordfish")))
	for _, value := range [][]byte{
		widget(`{"manifests":[` + string(document) + `]}`),
		document[:len(document)-1],
		envelope("v1", "Secret", append(must(secret("a").Marshal()), nested([]byte("swordfish"), 99)...)),
		envelope("v1", "SecretList", nested(must(secret("swordfish").Marshal()), 2)),
	} {
		if o := read(t, "/prefix/secrets/default/w", value); leaks(o, "swordfish") {
			t.Errorf("leaked:\n%s", o.YAML())
		}
	}
	if text := read(t, widgetPath, widget(`{"apiVersion":"v1","kind":"Secret","name":"db"}`)).YAML(); strings.Contains(text, maskedText) {
		t.Errorf("a reference is masked:\n%s", text)
	}
}

func TestHostileValuesAreRefusedCheaply(t *testing.T) {
	for name, value := range map[string][]byte{
		"empty containers": envelope("v1", "Pod", nested(bytes.Repeat(nested(nil, 2), 1<<20), 2)),
		"deep lists":       widget(strings.Repeat("[", 9000) + strings.Repeat("]", 9000)),
		"long paths":       widget(`{"` + strings.Repeat("k", 1<<20) + `":[` + strings.Repeat("{},", 1000) + `{}]}`),
		"indented lines":   widget(strings.Repeat("[", 150) + `"` + strings.Repeat(`a\n`, 1<<19) + `"` + strings.Repeat("]", 150)),
		"many items":       asCBOR(widget("[" + strings.Repeat("0,", maxFields) + "0]")),
	} {
		var before, after goruntime.MemStats
		goruntime.ReadMemStats(&before)
		o := read(t, widgetPath, value)
		goruntime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; o.Note == "" || allocated > 64<<20 {
			t.Errorf("%s: the note is %q, after %d bytes", name, o.Note, allocated)
		}
	}
}

func FuzzDecode(f *testing.F) {
	document := widget(`{"a":[{"name":"x","v":1.5},null],"b":"line\n next"}`)
	pod := envelope("v1", "Pod", nested(append(nested([]byte("cpu"), 1), nested([]byte("1e3"), 2, 1)...), 2, 32))
	seeds := [][]byte{deployment(2, corev1.Container{Name: "app"}), pod, envelope("v1", "Secret", must(secret("a").Marshal())), document, asCBOR(document)}
	for _, seed := range seeds {
		f.Add(seed, seed)
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		a, ok := Decode([]byte(widgetPath), first, false)
		b, _ := Decode([]byte(widgetPath), second, false)
		if ok && a.YAML() == "" || len(Compare(a, a)) > 0 {
			t.Errorf("%q is empty, or differs from itself", first)
		}
		for _, c := range Compare(a, b) {
			if c.From == c.To || strings.Contains(c.Path+c.From+c.To, "\n") {
				t.Errorf("%+v", c)
			}
		}
	})
}
