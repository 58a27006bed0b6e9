package deploy

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

const directory = "../../deploy"

// image is what the Dockerfile says of a container's process.
type image struct{ cmd, env []string }

func readImage(t *testing.T) (i image) {
	file := read(t, directory, "Dockerfile")
	harness.Check(t, json.Unmarshal([]byte(regexp.MustCompile(`(?m)^CMD (.*)$`).FindStringSubmatch(file)[1]), &i.cmd))
	for _, match := range regexp.MustCompile(`(?m)^ENV (QUOIN_.*)$`).FindAllStringSubmatch(file, -1) {
		i.env = append(i.env, match[1])
	}
	// The sandbox can move only a port that is named.
	i.env = append(i.env, "ETCD_LISTEN_PEER_URLS=http://localhost:2380", "ETCD_INITIAL_ADVERTISE_PEER_URLS=http://localhost:2380")
	return i
}

func TestDockerfile(t *testing.T) {
	t.Parallel()
	i, quoin := readImage(t), harness.Quoin.Path(t)
	urls := []string{"--listen-client-urls=http://0.0.0.0:2379", "--advertise-client-urls=http://localhost:2379"}
	for name, args := range map[string][]string{
		"no command":  i.cmd,
		"flags":       urls,
		"etcd":        append([]string{"etcd"}, urls...),
		"etcd's path": append([]string{"/usr/local/bin/etcd"}, urls...),
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.wantService(quoin, map[string]*harness.Process{"container": s.start("container", quoin, args, i.env)})
			_, err := os.Stat(s.path("container", "/var/lib/quoin/quoin"))
			harness.Check(t, err)
		})
	}
}

func TestTheImageGivesWayToVariables(t *testing.T) {
	t.Parallel()
	i, s, quoin := readImage(t), newSandbox(t), harness.Quoin.Path(t)
	env := append(i.env, "ETCD_DATA_DIR=/mine", "ETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:4001")
	server := s.start("container", quoin, i.cmd, env)
	server.WaitLog("ready to serve client requests")
	harness.Check(t, get(harness.Context(t), s.url("container", "4001")+"/health"))
	if get(harness.Context(t), s.url("container", "2379")+"/health") == nil {
		t.Error("the image's own port is open too")
	}
	server.Stop()

	// As an earlier image left it, whose directory won over the variable.
	harness.Check(t, os.MkdirAll(s.path("container", "/var/lib"), 0o755))
	harness.Check(t, os.Rename(s.path("container", "/mine"), s.path("container", "/var/lib/quoin")))
	if server = s.start("container", quoin, i.cmd, env); server.Wait() != 1 || !strings.Contains(server.Log(), "has a member's data") {
		t.Errorf("it did not refuse to start afresh: %s", server.Log())
	}
}

func TestCompose(t *testing.T) {
	t.Parallel()
	var file struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
			Healthcheck struct{ Test []string }
		}
	}
	harness.Check(t, yaml.Unmarshal([]byte(read(t, directory, "compose.yaml")), &file))
	if len(file.Services) != 3 {
		t.Fatalf("%d services", len(file.Services))
	}
	s, quoin := newSandbox(t), harness.Quoin.Path(t)
	members := map[string]*harness.Process{}
	for name, service := range file.Services {
		var env []string
		for variable, value := range service.Environment {
			env = append(env, variable+"="+value)
		}
		members[name] = s.start(name, quoin, service.Command, env)
	}
	s.wantService(quoin, members)
	for name, service := range file.Services {
		harness.Eventually(t, name+" to be healthy", func(context.Context) error {
			if result := s.cli(quoin, name, service.Healthcheck.Test[2:]...); result.Code != 0 {
				return errors.New(result.String())
			}
			return nil
		})
	}
}

func get(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}
