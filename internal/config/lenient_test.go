package config

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// given is a deployment's settings, each list split at spaces.
type given struct{ flags, variables, file string }

func (g given) load(t *testing.T) (*Loaded, error) {
	args := strings.Fields(g.flags)
	if g.file != "" {
		args = append(args, fileArgs(t, g.file)...)
	}
	return Load(args, strings.Fields(g.variables))
}

// wantSettings checks effective values, given as "name=value name=value".
func wantSettings(t *testing.T, loaded *Loaded, want string) {
	t.Helper()
	for _, pair := range strings.Fields(want) {
		name, value, _ := strings.Cut(pair, "=")
		if got := loaded.Settings[slices.IndexFunc(loaded.Settings, func(s Setting) bool { return s.Name == name })].Value; got != value {
			t.Errorf("%s is %q, want %q", name, got, value)
		}
	}
}

const (
	httpsClients = " --listen-client-urls=https://127.0.0.1:1 --advertise-client-urls=https://h:1 --cert-file=c --key-file=k "
	httpsPeers   = " --listen-peer-urls=https://127.0.0.1:2 --peer-cert-file=c --peer-key-file=k "
	httpsFile    = "listen-client-urls: https://127.0.0.1:1\nclient-transport-security:\n  cert-file: c\n  key-file: k\n"
)

func TestWhatStartsOnEtcd(t *testing.T) {
	for name, c := range map[string]struct {
		given
		settings, warning string
	}{
		"a gateway's compose file": {
			given{variables: "ETCD_ENABLE_V2=true ALLOW_NONE_AUTHENTICATION=yes ETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:2379 ETCD_ADVERTISE_CLIENT_URLS=http://store:2379"},
			"advertise-client-urls=http://store:2379", "no effect in Quoin: ETCD_ENABLE_V2",
		},
		"v2 emulation":                {given{flags: "--enable-v2 --experimental-enable-v2v3=/v2 --proxy=off --discovery-proxy=http://p:1 --test.outputdir=x"}, "", "--experimental-enable-v2v3"},
		"a time in revision mode":     {given{flags: "--auto-compaction-mode=revision --auto-compaction-retention=5m"}, "", "300000000000 revisions are kept"},
		"a negative retention":        {given{flags: "--auto-compaction-retention=-1h"}, "", "nothing is compacted"},
		"a gigabyte for each request": {given{flags: "--max-request-bytes=1073741824"}, "max-request-bytes=256MiB", "is used"},
		"zeros":                       {given{file: "max-request-bytes: 0\nmax-txn-ops: 0\nmax-learners: -1"}, "max-request-bytes=1536KiB max-txn-ops=128 max-learners=1", ":2 (max-txn-ops)"},
		"no limit, as a large number": {
			given{flags: "--snapshot-count=18446744073709551615 --max-txn-ops=9999999999 --auth-token-ttl=99999999999999 --self-signed-cert-validity=9999"},
			"snapshot-count=2147483647 max-txn-ops=2147483647 auth-token-ttl=876000h self-signed-cert-validity=1000", "out of range",
		},
		"octal":                   {given{flags: "--snapshot-count=0100"}, "snapshot-count=64", "; using 64"},
		"a fraction in YAML":      {given{file: "snapshot-count: 10.000"}, "snapshot-count=10", "; using 10"},
		"seconds meant in YAML":   {given{file: "grpc-keepalive-timeout: 30"}, "grpc-keepalive-timeout=20s", "; using the default"},
		"pings turned off":        {given{flags: "--grpc-keepalive-interval=-1s"}, "grpc-keepalive-interval=0s", "is negative"},
		"words that etcd ignores": {given{variables: "ETCD_METRICS=true ETCD_LOG_LEVEL=notice ETCD_LOG_FORMAT=text"}, "metrics=basic log-level=info log-format=json", "ETCD_METRICS"},
		"rotation of nothing":     {given{variables: `ETCD_ENABLE_LOG_ROTATION=true ETCD_LOG_OUTPUTS=default ETCD_LOG_ROTATION_CONFIG_JSON={maxsize:1}`}, "enable-log-rotation=false", "names no file"},
		"a negative age":          {given{flags: `--log-rotation-config-json={"maxage":-1} --log-outputs=file:///tmp/log`}, "log-outputs=/tmp/log", "so 0 is used"},
		"a script's variables": {
			given{variables: "ETCD_UI=http://keeper:8080 ETCD_DEBUG=verbose ETCD_BACKUP_INTERVAL=3600 ETCD_BACKUP_RETAIN=0 ETCD_PROXY=http://squid:3128"},
			"ui=true backup-interval=1h backup-retain=24", "ETCD_BACKUP_INTERVAL",
		},
		"a client's variables": {given{httpsClients + httpsPeers, "ETCD_CA_CERT_FILE=ca ETCD_PEER_CA_FILE=ca ETCD_CLIENT_CA_FILE=ca ETCD_CERTFILE=c", ""}, "", "ETCD_PEER_CA_FILE"},
		"extras in a URL": {
			given{flags: "--listen-client-urls=http://127.0.0.1:1#main --advertise-client-urls=http://root:hunter2@h:1,http://g:"},
			"listen-client-urls=http://127.0.0.1:1 advertise-client-urls=http://g:0,http://h:1", "must have no user",
		},
		"an origin with no host":      {given{flags: "--cors=http://:80,http://a:1"}, "cors=http://a:1", "no web page"},
		"a repeated key":              {given{file: "name: a\nname: b"}, "name=b", ":1 (name) is ignored"},
		"a TLS key in two places":     {given{file: httpsFile + "cert-file: old"}, "cert-file=c", ":5 (cert-file) is ignored"},
		"a second document":           {given{file: "name: a\n---\nname: b"}, "name=a", "further YAML document"},
		"a map for an ignored key":    {given{file: "log-package-levels: {raft: DEBUG}"}, "", "is ignored"},
		"ca-file beside its new name": {given{file: httpsFile + "  ca-file: ca\n  trusted-ca-file: ca"}, "trusted-ca-file=ca", "unknown key"},
		"a flag's name in a section":  {given{file: "listen-peer-urls: https://127.0.0.1:2\npeer-transport-security: {auto-tls: true, trusted-ca-file: ca, peer-client-cert-auth: true}"}, "peer-client-cert-auth=true", ""},
		"unused certificates":         {given{flags: "--cert-file=c --trusted-ca-file=ca --client-crl-file=crl", variables: "ETCD_PEER_CERT_FLIE=c"}, "", "is served without TLS"},
		"a chart's variables beside its file": {
			given{variables: "ETCD_AUTH_TOKEN=jwt,priv-key=k ETCD_CERT_FILE=c ETCD_CLIENT_CERT_AUTH=false", file: "name: a"}, "auth-token=simple", "these are ignored",
		},
		"a securityTypo that is off": {given{variables: "ETCD_CLIENT_CERT_AUHT=false"}, "", "did you mean ETCD_CLIENT_CERT_AUTH?"},
		"a sample's default list":    {given{variables: "ETCD_NAME=db1 ETCD_INITIAL_CLUSTER=default=http://localhost:2380"}, "initial-cluster=db1=http://localhost:2380", ""},
		"discovery beside a list":    {given{variables: "ETCD_DISCOVERY=https://d.example/abc ETCD_NAME=a ETCD_INITIAL_CLUSTER=a=http://a:1"}, "", "ETCD_DISCOVERY"},
		"members that have no name":  {given{flags: "--name=c --initial-cluster==http://b:1,a=http://a:1,c=http://c:1,=http://d:1"}, "initial-cluster==http://b:1,=http://d:1,a=http://a:1,c=http://c:1", ""},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := c.load(t)
			if err != nil {
				t.Fatal(err)
			}
			wantSettings(t, got, c.settings)
			if log := strings.Join(got.Warnings, "\n"); !strings.Contains(log, c.warning) || strings.Contains(log, "hunter2") || got.Config.RequireData != "" {
				t.Errorf("want the warning %q, got %q; RequireData is %q", c.warning, log, got.Config.RequireData)
			}
		})
	}
}

func TestFaultsThatMatterOnlyWithoutData(t *testing.T) {
	for g, want := range map[given]string{
		{flags: "--initial-cluster=http://a:1"}:                                                    "NAME=URL",
		{flags: "--initial-cluster=a=http://a:1,b=b:2380"}:                                         "must begin with http://",
		{flags: "--initial-cluster=a=http://a:1,b=http://a:1/"}:                                    "have the same URL",
		{flags: "--initial-cluster=a=http://[::1]:1,b=http://[0:0:0:0:0:0:0:1]:1"}:                 "have the same URL",
		{flags: "--initial-cluster=a=http://a:1 --discovery-srv=x"}:                                "forms in one way",
		{file: "initial-cluster: |\n  a=http://a:1\n  b=http://b:1"}:                               "is not a URL",
		{flags: "--proxy=readonly"}:                                                                "no v2 proxy",
		{flags: "--discovery-token=t"}:                                                             "--join",
		{variables: "ETCD_DISCOVERY=https://d.example/abc ETCD_LISTEN_CLIENT_URLS=http://[::1]:1"}: "ETCD_DISCOVERY: Quoin has no discovery",
		{file: "discovery: https://d.example/abc\ninitial-cluster: default=http://localhost:2380"}: "--join",
		{file: "discovery-config:\n  client:\n    endpoints: [a]"}:                                 "--join",
	} {
		if got, err := g.load(t); err != nil {
			t.Errorf("%v: %v", g, err)
		} else if !strings.Contains(got.Config.RequireData, want) {
			t.Errorf("%v: got %q, want %q", g, got.Config.RequireData, want)
		}
	}
}

func TestNoProtectionIsSilentlyOff(t *testing.T) {
	for g, want := range map[given]string{
		{flags: "--client-cert-auth --trusted-ca-file=ca"}:                                                      "--client-cert-auth would keep nobody out",
		{flags: "--client-cert-auth --trusted-ca-file=ca --auto-tls --listen-metrics-urls=https://127.0.0.1:3"}: "would keep nobody out",
		{flags: "--peer-client-cert-auth --peer-trusted-ca-file=ca"}:                                            "--listen-peer-urls has no https",
		{flags: "--peer-cert-allowed-cn=a"}:                                                                     "--peer-cert-allowed-cn would keep nobody out",
		{flags: "--client-cert-allowed-hostname=a"}:                                                             "would keep nobody out",
		{flags: httpsClients + "--client-cert-auth"}:                                                            "needs --trusted-ca-file",
		{flags: httpsPeers + "--peer-client-cert-auth"}:                                                         "needs --peer-trusted-ca-file",
		{variables: "ETCD_CLIENT_CERT_AUHT=true"}:                                                               "ETCD_CLIENT_CERT_AUHT (did you mean ETCD_CLIENT_CERT_AUTH?) looks like a misspelt security setting",
		{variables: "ETCD_CLIENT_CERT_AUHT=true ETCD_CLIENT_CERT_AUTH=false"}:                                   "looks like a misspelt security setting",
		{variables: "ETCD_LISTEN_CLIENT_URL=https://0.0.0.0:2379"}:                                              "looks like a misspelt security setting",
		{file: "listen-client-url: https://0.0.0.0:2379"}:                                                       "looks like a misspelt security setting",
		{variables: "ETCD_CLIENT_CERT_AUTHENTICATION=true"}:                                                     "looks like a misspelt security setting",
		{flags: httpsClients, variables: "ETCD_CLIENT_TRUSTED_CA_FILE=ca"}:                                      "did you mean ETCD_TRUSTED_CA_FILE?",
		{flags: httpsPeers, variables: "ETCD_PEER_TRUSTED_CA=ca"}:                                               "looks like a misspelt security setting",
		{variables: "QUOIN_ENCRYPTION_KEY=k"}:                                                                   "looks like a misspelt security setting",
		{variables: "ETCD_client_cert_auth=true"}:                                                               "looks like a misspelt security setting",
		{variables: "QUOIN_ENCRYPTION_KEYFILE=k"}:                                                               "looks like a misspelt security setting",
		{flags: httpsPeers, variables: "ETCD_PEER_TRUSTED_CAFILE=ca"}:                                           "looks like a misspelt security setting",
		{file: httpsFile + "  ca-file: ca"}:                                                                     "did you mean client-transport-security.trusted-ca-file?",
		{file: httpsFile + "  auto-tls: true\n  auto-tls: false"}:                                               ":5 (client-transport-security.auto-tls) is a security setting",
		{file: "name: a\n---\nencryption-key-file: k"}:                                                          ":3 (encryption-key-file) is a security setting",
		{flags: httpsClients, file: "name: a"}:                                                                  "--cert-file is a security setting",
		{variables: "ETCD_BACKUP_URL=/b ETCD_BACKUP_RETAIN=all"}:                                                "not a whole number",
	} {
		if _, err := g.load(t); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", g, err, want)
		}
	}
}

func TestAnImagesDefaultsGiveWay(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.Mkdir("old.etcd", 0o700); err != nil {
		t.Fatal(err)
	}
	for g, want := range map[given]string{
		{}: "data-dir=/image listen-client-urls=http://0.0.0.0:2379 advertise-client-urls=http://localhost:2379",
		{variables: "ETCD_DATA_DIR=/mine ETCD_LISTEN_CLIENT_URLS=http://[::]:7"}: "data-dir=/mine listen-client-urls=http://[::]:7 advertise-client-urls=http://localhost:7",
		{flags: httpsClients}:                                    "listen-client-urls=https://127.0.0.1:1 advertise-client-urls=https://h:1",
		{variables: "ETCD_CERT_FILE=c ETCD_NAME=old"}:            "listen-client-urls=http://localhost:2379 data-dir=old.etcd",
		{file: "name: a"}:                                        "data-dir=/image listen-client-urls=http://localhost:2379",
		{variables: "ETCD_ADVERTISE_CLIENT_URLS=https://h:1"}:    "listen-client-urls=http://localhost:2379",
		{variables: "ETCD_LISTEN_CLIENT_URL=http://127.0.0.1:1"}: "listen-client-urls=http://localhost:2379",
		{variables: "ETCD_CERTFILE=c"}:                           "listen-client-urls=http://localhost:2379",
		{file: "data-dir: /mine"}:                                "data-dir=/mine",
	} {
		g.flags += " --default-listen-client-urls=http://0.0.0.0:2379"
		g.variables += " QUOIN_DEFAULT_DATA_DIR=/image"
		got, err := g.load(t)
		if err != nil {
			t.Fatalf("%v: %v", g, err)
		}
		wantSettings(t, got, want)
	}
}

func TestTheLocalAddressIsTheFirstRealOneAdvertised(t *testing.T) {
	urls := "--initial-advertise-peer-urls=http://127.0.0.1:1,http://host:2,http://[2001:db8::7]:3"
	for flag, want := range map[string]string{
		"--feature-gates=SetMemberLocalAddr=true":  "2001:db8::7",
		"--experimental-set-member-localaddr":      "2001:db8::7",
		"--feature-gates=SetMemberLocalAddr=false": "invalid IP",
	} {
		loaded, err := Load([]string{urls, flag}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := DialAddress(loaded.Config).String(); got != want {
			t.Errorf("%s: got %s", flag, got)
		}
	}
}
