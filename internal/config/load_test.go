package config

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func mustLoad(t *testing.T, args, environ []string) *Loaded {
	t.Helper()
	loaded, err := Load(args, environ)
	if err != nil {
		t.Fatalf("Load(%q, %q): %v", args, environ, err)
	}
	return loaded
}

func fileArgs(t testing.TB, content string) []string {
	name := filepath.Join(t.TempDir(), "etcd.yaml")
	if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{"--config-file", name}
}

func sample(t testing.TB) string {
	content, err := os.ReadFile("testdata/member.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func sampleConfig(t *testing.T) Config {
	c := Default()
	c.Name, c.DataDir = "a", "/var/lib/quoin"
	c.ListenClientURLs, c.AdvertiseClientURLs = []string{"https://127.0.0.1:2379", "http://127.0.0.1:4001"}, []string{"https://a.example:2379"}
	c.ListenPeerURLs, c.AdvertisePeerURLs = []string{"http://127.0.0.1:2380"}, []string{"http://a.example:2380"}
	c.InitialCluster = map[string][]string{"a": {"http://a.example:2380"}, "b": {"http://b.example:2380"}}
	c.ElectionTimeout, c.WatchProgressNotifyInterval, c.CompactAfter = 2*time.Second, 5*time.Second, time.Hour
	c.SnapshotCount, c.QuotaBytes, c.EnablePprof, c.StrictReconfigCheck = 20000, 8<<30, true, false
	c.LogOutputs = []string{"stderr", "stdout"}
	c.ClientTLS = TLS{CertFile: "server.pem", KeyFile: "server-key.pem", TrustedCAFile: "ca.pem", ClientCertAuth: true}
	c, err := Resolve(c)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestFileAsPeopleWriteIt(t *testing.T) {
	clean, want := sample(t), sampleConfig(t)
	for name, edit := range map[string][]string{
		"clean":             {},
		"byte order mark":   {"name: a", "\ufeffname: a"},
		"CRLF":              {"\n", "\r\n"},
		"quoted":            {" 2000\n", ` "2000"` + "\n", " true", ` 'true'`, " 1\n", ` "1"` + "\n"},
		"yes and no":        {" true", " Yes", " false", " OFF"},
		"spaces and commas": {",", " , ", "4001\n", "4001,\n", "b.example:2380", "b.example:2380, "},
		"trailing slashes":  {":2379", ":2379/", ":2380", ":2380/"},
		"lists":             {" https://127.0.0.1:2379,", "\n- https://127.0.0.1:2379\n- ", " a=", "\n  - a=", ",b=", "\n  - b="},
		"map of members":    {" a=", "\n  a: ", ",b=", "\n  b: "},
		"folded":            {" a=", " >\n  a=", ",b=", ",\n  b="},
		"comma string":      {"[stderr, stdout]", "stderr,stdout"},
		"units":             {"5000000000", "5s", " 2000\n", " 2 s\n", "8589934592", "8GiB", " 1\n", " 60m\n"},
		"exponents":         {"8589934592", "8.589934592e+09", "20000", "20_000"},
		"empty keys":        {"name: a", "---\nwal-dir:\ncors: ''\ncipher-suites: []\npeer-transport-security:\nname: a"},
		"old spelling":      {"watch-progress", "experimental-watch-progress"},
		"flat TLS":          {"client-transport-security:\n", "", "\n  ", "\n", "  cert-file", "cert-file"},
		"merged":            {"client-transport-security:", "x-tls: &tls", "auth: true\n", "auth: true\nclient-transport-security:\n  <<: *tls\n"},
		"repeated alike":    {"name: a", "name: a\nname: 'a'"},
		"etcd 3.4's sample": {"name: a", "name: a\ndiscovery:\nproxy: 'off'\nproxy-failure-wait: 5000\ndebug: false\nenable-v2: false\nlogger: zap"},
	} {
		t.Run(name, func(t *testing.T) {
			got := mustLoad(t, fileArgs(t, strings.NewReplacer(edit...).Replace(clean)), nil)
			if diff := cmp.Diff(want, got.Config, settingsOnly); diff != "" {
				t.Error(diff)
			}
		})
	}
}

// What config check prints can be given back in each of the three spellings.
func TestEverySettingInEverySource(t *testing.T) {
	first := mustLoad(t, fileArgs(t, sample(t)), nil)
	var flags, variables, messy []string
	var yaml strings.Builder
	for _, s := range first.Settings {
		if s.Name != "config-file" {
			flags = append(flags, "-"+s.Name+"="+s.Value)
			variables = append(variables, VariableName("QUOIN_", s.Name)+"="+s.Value)
			messy = append(messy, VariableName("ETCD_", s.Name)+"='"+s.Value+"' \r")
			yaml.WriteString(s.Name + ": '" + s.Value + "'\n")
		}
	}
	for name, got := range map[string]*Loaded{
		"flags": mustLoad(t, flags, nil), "variables": mustLoad(t, nil, variables),
		"env file": mustLoad(t, nil, messy), "YAML": mustLoad(t, fileArgs(t, yaml.String()), nil),
	} {
		if diff := cmp.Diff(first.Config, got.Config, settingsOnly); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestNoTwoRowsShareAField(t *testing.T) {
	for _, s := range newTable().rows {
		if s.value.format == nil {
			continue
		}
		edited := newTable()
		row := edited.byName[s.name]
		for _, text := range append(slices.Clone(s.value.choices), "false", "true", "7s", "77", "a=http://h:1", "http://h:1", `{"maxage":1}`) {
			if row.value.set(text) == nil && row.value.format() != s.value.format() {
				break
			}
		}
		var changed []string
		for i, fresh := range newTable().rows {
			if fresh.value.format != nil && fresh.value.format() != edited.rows[i].value.format() {
				changed = append(changed, fresh.name)
			}
		}
		if !slices.Equal(changed, []string{s.name}) {
			t.Errorf("setting %s changed %q", s.name, changed)
		}
	}
}

func TestPrecedenceAndWarnings(t *testing.T) {
	got := mustLoad(t,
		strings.Fields("--name x --name flag --max-wals 3 --experimental-initial-corrupt-check --feature-gates=InitialCorruptCheck=true --max-txn-ops="),
		[]string{"ETCD_NAME=etcd", "ETCD_MAX_TXN_OPS=5", "QUOIN_MAX_TXN_OPS=6", "ETCD_UI=", "ETCD_ROOT_PASSWORD=hunter2", "ETCD_DATADIR=/x", "PATH=/bin"})
	for _, want := range []Setting{
		{"name", "flag", "--name"}, {"max-txn-ops", "6", "QUOIN_MAX_TXN_OPS"}, {"ui", "true", SourceDefault},
		{"data-dir", "flag.quoin", SourceDerived}, {"initial-cluster", "flag=http://localhost:2380", SourceDerived},
	} {
		if !slices.Contains(got.Settings, want) {
			t.Errorf("no setting %v", want)
		}
	}
	if diff := cmp.Diff([]string{
		"these variables are not settings, and are ignored: ETCD_ROOT_PASSWORD, ETCD_DATADIR (did you mean ETCD_DATA_DIR?)",
		"ETCD_MAX_TXN_OPS is ignored, because QUOIN_MAX_TXN_OPS is set too",
		"ETCD_NAME is ignored, because --name is set too",
		"these settings are accepted, but have no effect in Quoin: --feature-gates, --experimental-initial-corrupt-check, --max-wals",
	}, got.Warnings); diff != "" {
		t.Error(diff)
	}
}

func TestFileReplacesFlagsAndVariables(t *testing.T) {
	file := fileArgs(t, "name: file\nsnapshot-cuont: 5\n")[1]
	got := mustLoad(t, []string{"--max-txn-ops=5"}, []string{"ETCD_CONFIG_FILE=" + file, "ETCD_NAME=etcd", "ETCD_AUTO_TLS=false"})
	if got.Config.Name != "file" || got.Config.MaxTxnOps != 128 {
		t.Errorf("got %+v", got.Config)
	}
	if diff := cmp.Diff([]string{
		file + ":2: unknown key snapshot-cuont is ignored (did you mean snapshot-count?)",
		file + " replaces all flags and variables, so these are ignored: ETCD_NAME, --max-txn-ops, ETCD_AUTO_TLS",
	}, got.Warnings); diff != "" {
		t.Error(diff)
	}
}

func TestRefusedFlags(t *testing.T) {
	const https = "--listen-client-urls=https://127.0.0.1:1 --advertise-client-urls=https://h:1 "
	for _, c := range []struct {
		args, want string
		usage      bool
	}{
		{"--dat-dir=x", "unknown flag --dat-dir (did you mean --data-dir?)", true},
		{"--name", "--name needs a value", true},
		{"--name --client-cert-auth", "--name needs a value", true},
		{"--client-cert-auth=", "needs true or false", true},
		{"--feature-gates=LeaseCheckpiont=true", "did you mean LeaseCheckpoint?", true},
		{"--feature-gates=LeaseCheckpoint", "LeaseCheckpoint=true", true},
		{"--ui false", "did you mean --ui=false?", false},
		{"–name=a", "did you mean --name?", false},
		{"--cors=http://a, http://b", "needs quotes", false},
		{"--listen-client-urls=http://127.0.0.1:1", "--advertise-client-urls is required", false},
		{"--listen-peer-urls=http://host:2380", "must have an IP address or localhost", false},
		{"--listen-peer-urls=127.0.0.1:2380", "is not a URL", false},
		{"--listen-peer-urls=http://127.0.0.1", "needs a host and a port", false},
		{"--listen-peer-urls=http://127.0.0.1:99999", "needs a host and a port", false},
		{"--listen-peer-urls=http://127.0.0.1:1/x", "must have no path", false},
		{"--bootstrap-expect=3", "without --join", false},
		{"--join=a --listen-peer-urls=http://0.0.0.0:1", "--initial-advertise-peer-urls: it is needed", false},
		{"--election-timeout=499", "at least 5 times", false},
		{"--election-timeout=50001", "the most is 50s", false},
		{"--grpc-keepalive-timeout=20", "write 20s or 20ms", false},
		{"--memory-budget=4G", "write 4GiB or 4GB", false},
		{"--quota-backend-bytes=1,5GB", "is not a size", false},
		{"--snapshot-count=10.000", "ambiguous", false},
		{"--snapshot-count=-1", "out of range", false},
		{"--max-concurrent-streams=4294967296", "out of range", false},
		{"--upgrade-soak=99999999999d", "out of range", false},
		{"--enable-log-rotation --log-outputs=a,b", "exactly one file", false},
		{"--audit-log-writes", "needs --audit-log", false},
		{"--cors=example.com", "neither * nor an origin", false},
		{"--cipher-suites=TLS_AES_128_GCM_SHA257", "did you mean TLS_AES_128_GCM_SHA256?", false},
		{"--tls-min-version=TLS1.3 --tls-max-version=TLS1.2", "--tls-max-version", false},
		{https + "--cert-file=c", "one is missing", false},
		{https, "needs a certificate", false},
		{https + "--auto-tls --client-crl-file=crl", "has no effect while no certificate is required", false},
		{"--peer-cert-allowed-cn=a --peer-cert-allowed-hostname=b", "exclude each other", false},
	} {
		_, err := Load(strings.Fields(c.args), nil)
		if _, usage := errors.AsType[*UsageError](err); err == nil || !strings.Contains(err.Error(), c.want) || usage != c.usage {
			t.Errorf("%s: got %v (usage %t), want %q (usage %t)", c.args, err, usage, c.want, c.usage)
		}
	}
}

func TestRefusedFiles(t *testing.T) {
	for content, want := range map[string]string{
		"\nelection-timeout: soon":                             ":2 (election-timeout): \"soon\" is not a length of time",
		"name: a\n\nbackup-retain: 0":                          ":3 (backup-retain): 0 is too small",
		"name: [a, b]":                                         ":1: name cannot be a list",
		"ETCD_NAME=a":                                          ":1: a config file has lines of the form",
		"peer-transport-security:\n\tauto-tls: true":           "indent with spaces",
		"name: a\ndata-dir:\u00a0x\nui: no":                    "no-break space",
		"```yaml\nname: a\n```":                                "remove the ``` lines",
		"cors: *":                                              `write "*" in quotes`,
		"peer-transport-security: true":                        "holds keys of its own",
		"client-transport-security:\n  client-cert-auht: true": ":2: unknown key client-transport-security.client-cert-auht (did you mean client-transport-security.client-cert-auth?)",
		"client-transport-securty:\n  auto-tls: true":          "did you mean client-transport-security?",
		"encryption_key_file: k":                               "did you mean encryption-key-file?",
		"allowed-cn: [a]":                                      "looks like a misspelt security setting",
		"tls:\n  cert-file: c":                                 "is nested under the unknown key tls",
		"&a {<<: *a}":                                          "more than 2000 keys",
		strings.Repeat("#", maxFileBytes+1):                    "larger than 1MiB",
	} {
		if _, err := Load(fileArgs(t, content), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", content, err, want)
		}
	}
	_, err := Load(append(fileArgs(t, "name: a"), "--client-cert-auth"), nil)
	if err == nil || !strings.Contains(err.Error(), "set client-transport-security.client-cert-auth in the file") {
		t.Errorf("a security setting that the file replaces: %v", err)
	}
}

func TestHelpAndVersion(t *testing.T) {
	for args, want := range map[string]error{"-h": ErrHelp, "--name a --help": ErrHelp, "-version": ErrVersion, "--version=false": nil} {
		if _, err := Load(strings.Fields(args), nil); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", args, err, want)
		}
	}
}

func TestJoinCompletesAddresses(t *testing.T) {
	c := mustLoad(t, strings.Fields("--listen-peer-urls=http://10.0.0.1:7000 --join=a,b:1,https://c:2/"), nil).Config
	if want := []string{"http://a:7000", "http://b:1", "https://c:2"}; !slices.Equal(c.Join, want) || c.InitialCluster != nil || c.AdvertisePeerURLs[0] != "http://10.0.0.1:7000" {
		t.Errorf("got %+v", c)
	}
}

func TestBackupSecretsAreNotShown(t *testing.T) {
	for _, url := range []string{"s3://id:hunter2@bucket/x", "s3://bucket?secret-key=hunter2", "s3://id:hunter2/x@bucket", "s3://id:%hunter2@bucket"} {
		got := mustLoad(t, []string{"--backup-url", url}, nil)
		if got.Config.BackupURL != url || slices.ContainsFunc(got.Settings, func(s Setting) bool { return strings.Contains(s.Value, "hunter2") }) {
			t.Errorf("%s is shown, or lost", url)
		}
	}
}

func TestDataDirFindsEtcds(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, dir := range []string{"default.etcd", "default.quoin"} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		if got := mustLoad(t, nil, nil).Config.DataDir; got != dir {
			t.Errorf("got %s, want %s", got, dir)
		}
	}
}

func TestDefaultMemoryBudget(t *testing.T) {
	for want, files := range map[int64]map[string]string{
		4 << 30:   {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n"},
		768 << 20: {"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "2147483648\n", "sys/fs/cgroup/a/memory.max": "1073741824\n"},
		384 << 20: {"proc/self/cgroup": "5:cpu:/x\n4:memory:/docker/x\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "536870912\n"},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:   16777216 kB\n")}}
		for name, content := range files {
			root[name] = &fstest.MapFile{Data: []byte(content)}
		}
		if got := defaultMemoryBudget(root); got != want {
			t.Errorf("%v: got %d, want %d", files, got, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(sample(f), "", "")
	f.Add("a: &a {name: x}\n<<: [*a]\ninitial-cluster: {x: [unix://x:1]}\nlog-rotation-config-json: {maxage: 1}", "", "")
	f.Add("", "--join=a,[::1]:2\x00--cors=HTTP://A:80/\x00--memory-budget\x001.5 Gi", "ETCD_UPGRADE_SOAK=7d\x00QUOIN_UI='no'")
	file := filepath.Join(f.TempDir(), "fuzz.yaml")
	f.Fuzz(func(t *testing.T, yaml, args, environ string) {
		if strings.Contains(strings.ToLower(args+environ), "config") {
			t.Skip("it would read whatever file the fuzzer names")
		}
		flags := strings.FieldsFunc(args, func(r rune) bool { return r == 0 })
		if yaml != "" {
			if err := os.WriteFile(file, []byte(yaml), 0o600); err != nil {
				t.Fatal(err)
			}
			flags = append([]string{"--config-file", file}, flags...)
		}
		loaded, err := Load(flags, strings.Split(environ, "\x00"))
		if err != nil {
			return
		}
		if again, err := Resolve(loaded.Config); err != nil || !reflect.DeepEqual(again, loaded.Config) {
			t.Errorf("resolving again gives %v: %s", err, cmp.Diff(loaded.Config, again, settingsOnly))
		}
	})
}

var settingsOnly = cmpopts.IgnoreUnexported(Config{})

func TestEtcdsDefaultQuotaHoldsOnlyIfNoneIsGiven(t *testing.T) {
	for flag, want := range map[string]int64{"--name=a": 2 << 30, "--quota-backend-bytes=0": 2 << 30, "--quota-backend-bytes=100GiB": 100 << 30} {
		if loaded, err := Load([]string{flag}, nil); err != nil || loaded.Config.EtcdQuotaBytes() != want {
			t.Errorf("%s: %v, or not %d bytes", flag, err, want)
		}
	}
}
