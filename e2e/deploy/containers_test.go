package deploy

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

const directory = "../../deploy"

func TestDockerfile(t *testing.T) {
	t.Parallel()
	var args []string
	harness.Check(t, json.Unmarshal([]byte(regexp.MustCompile(`(?m)^CMD (.*)$`).FindStringSubmatch(read(t, directory, "Dockerfile"))[1]), &args))
	s, quoin := newSandbox(t), harness.Quoin.Path(t)
	s.wantService(quoin, map[string]*harness.Process{"container": s.start("container", quoin, args, nil)})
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

type probe struct {
	HTTPGet struct{ Path, Port string } `yaml:"httpGet"`
}

type statefulSet struct {
	Kind string
	Spec struct {
		Replicas int
		Template struct {
			Spec struct {
				Containers []struct {
					Args      []string
					Startup   probe `yaml:"startupProbe"`
					Liveness  probe `yaml:"livenessProbe"`
					Readiness probe `yaml:"readinessProbe"`
				}
			}
		}
	}
}

func TestStatefulSet(t *testing.T) {
	t.Parallel()
	var set statefulSet
	for documents := yaml.NewDecoder(strings.NewReader(read(t, directory, "kubernetes/statefulset.yaml"))); set.Kind != "StatefulSet"; {
		harness.Check(t, documents.Decode(&set))
	}
	container := set.Spec.Template.Spec.Containers[0]

	s, quoin, token := newSandbox(t), harness.Quoin.Path(t), rand.Text()+rand.Text()
	members := map[string]*harness.Process{}
	startPod := func(pod string) {
		harness.Check(t, os.MkdirAll(s.path(pod, "/etc/quoin"), 0o755))
		harness.Check(t, os.MkdirAll(s.path(pod, "/var/lib/quoin/lost+found"), 0o755))
		harness.Check(t, os.WriteFile(s.path(pod, "/etc/quoin/token"), []byte(token), 0o644))
		var args []string
		for _, arg := range container.Args {
			args = append(args, strings.ReplaceAll(arg, "$(POD_NAME)", pod))
		}
		members[pod] = s.start(pod, quoin, args, nil)
	}
	wantProbes := func() {
		for pod := range members {
			for _, p := range []probe{container.Startup, container.Liveness, container.Readiness} {
				url := s.url(pod, p.HTTPGet.Port) + p.HTTPGet.Path
				harness.Eventually(t, "the probe "+url, func(ctx context.Context) error { return get(ctx, url) })
			}
		}
	}
	for i := range set.Spec.Replicas {
		startPod(fmt.Sprint("quoin-", i))
	}
	s.wantService(quoin, members)
	wantProbes()

	// The first pod loses its volume. It must rejoin, and not found a second cluster.
	members["quoin-0"].Kill()
	harness.Check(t, os.RemoveAll(s.path("quoin-0", "/var/lib/quoin")))
	startPod("quoin-0")
	wantProbes()
	if got := s.cli(quoin, "quoin-0", "get", "greeting").OK(t); !strings.Contains(got, "hello") {
		t.Errorf("the new pod answered %q", got)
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
