package setup

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"go.yaml.in/yaml/v3"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/disk/durable"
)

// defaultDataDir is within the member's folder.
const defaultDataDir = "data"

// founderConfig is a founder's config file, but for what personalize fills in.
var founderConfig = template.Must(template.New("").Funcs(template.FuncMap{"quote": strconv.Quote}).Parse(
	`# Start this member with: quoin serve --config-file quoin.yaml
name:
paths-relative-to-config: true
data-dir: {{quote .DataDir}}
listen-client-urls:
advertise-client-urls:
listen-peer-urls:
initial-advertise-peer-urls:
# These count only while the data directory is empty.
join:
join-token-file: join-token
bootstrap-expect: {{len .Members}}
initial-root-users-file: root-users
# Without this key, neither the data nor its backups can be read.
encryption-key-file: encryption-key
{{if .Kubernetes}}# kube-apiserver compacts the history itself.
auto-compaction-retention: 0
{{else}}auto-compaction-retention: 24h
{{end}}{{if .BackupURL}}backup-url: {{quote .BackupURL}}
{{else}}# There are no backups until every member has the same backup-url.
{{end}}client-transport-security:
  cert-file: server.crt
  key-file: server.key
  trusted-ca-file: client-ca.crt
  client-cert-auth: true
peer-transport-security:
  cert-file: peer.crt
  key-file: peer.key
  trusted-ca-file: peer-ca.crt
  client-cert-auth: true
  # Only members have a certificate from this authority, whichever of their addresses they dial from.
  skip-client-san-verification: true
`))

// personalize returns a config file as one member of cluster is to have it. All else in it is kept, comments too.
func personalize(text []byte, m Member, cluster []Member, founds bool) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	var join []string
	for _, other := range cluster {
		join = append(join, other.PeerURL())
	}
	root := document.Content[0]
	for _, own := range [][2]string{
		{"name", m.Name}, {"join", strings.Join(join, ",")},
		{"listen-client-urls", httpsURL(m.listenHost(), m.ClientPort)}, {"advertise-client-urls", m.ClientURL()},
		{"listen-peer-urls", httpsURL(m.listenHost(), m.PeerPort)}, {"initial-advertise-peer-urls", m.PeerURL()},
	} {
		value := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: own[1]}
		if i := indexOfKey(root, own[0]); i >= 0 {
			root.Content[i+1] = value
		} else {
			root.Content = append(root.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: own[0]}, value)
		}
	}
	if i := indexOfKey(root, "bootstrap-expect"); i >= 0 && !founds {
		root.Content = slices.Delete(root.Content, i, i+2)
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(&document), encoder.Close())
	return out.Bytes(), err
}

// indexOfKey finds the mention that counts, which is the last.
func indexOfKey(mapping *yaml.Node, key string) int {
	for i := len(mapping.Content) - 2; i >= 0; i -= 2 {
		if strings.EqualFold(mapping.Content[i].Value, key) {
			return i
		}
	}
	return -1
}

func readConfig(dir, name string) (config.Config, error) { return configIn(MemberFolder(dir, name)) }

func configIn(folder string) (config.Config, error) {
	loaded, err := config.Load([]string{"--config-file=" + filepath.Join(folder, ConfigFile)}, nil)
	if err != nil {
		return config.Config{}, err
	}
	return loaded.Config, nil
}

// readMembers returns those that have a config file, under the names of their folders. There is at least one.
func readMembers(dir string) ([]Member, error) {
	entries, err := os.ReadDir(filepath.Join(dir, membersDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var members []Member
	for _, entry := range entries {
		if CheckName(entry.Name()) != nil {
			continue
		}
		cfg, err := readConfig(dir, entry.Name())
		if durable.Absent(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		client, peer := config.URLs(cfg.AdvertiseClientURLs)[0], config.URLs(cfg.AdvertisePeerURLs)[0]
		host, _ := parseHost(peer.Host())
		members = append(members, Member{entry.Name(), cmp.Or(host, peer.Host()), portOf(client), portOf(peer)})
	}
	if len(members) == 0 {
		return nil, fmt.Errorf("%s has no member's folder, and only those have the cluster's settings and keys: copy one back", filepath.Join(dir, membersDir))
	}
	return members, nil
}

func portOf(u config.URL) int {
	port, _ := strconv.Atoi(u.Address[strings.LastIndex(u.Address, ":")+1:])
	return port
}
