package deploy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quoinkv/quoin/e2e/harness"
)

type reference struct {
	Name     string
	Optional bool
}

type metadata struct {
	Name, UID string
	Labels    map[string]string
}

type probe struct{ HTTPGet struct{ Path, Port string } }

type container struct {
	Args []string
	Env  []struct {
		Name, Value string
		ValueFrom   struct{ FieldRef struct{ FieldPath string } }
	}
	EnvFrom []struct{ ConfigMapRef, SecretRef reference }
	Ports   []struct {
		Name          string
		ContainerPort int
	}
	VolumeMounts                                []struct{ Name, MountPath string }
	StartupProbe, LivenessProbe, ReadinessProbe probe
}

type volume struct {
	Name   string
	Secret struct {
		SecretName string
		Items      []struct{ Key, Path string }
	}
	PersistentVolumeClaim struct{ ClaimName string }
}

type pod struct {
	Metadata metadata
	Spec     struct {
		RestartPolicy string
		Containers    []container
		Volumes       []volume
	}
	Status struct{ Phase string }

	process *harness.Process
	env     []string
	ready   bool
}

// node stands in for a kubelet. It runs each pod as a process in a sandbox, and reports what the probes say. It works
// only during await, and starts no container twice.
type node struct {
	*controlPlane
	sandbox *sandbox
	pods    map[string]*pod
	// fewestReady is the lowest count of ready pods since a test last set it.
	fewestReady int
}

func (n *node) await(what string, check func() error) {
	n.t.Helper()
	harness.Eventually(n.t, what, func(context.Context) error {
		n.sync()
		return check()
	})
}

// awaitReady waits for so many members, none of which is one of old.
func (n *node) awaitReady(count int, old ...*pod) {
	n.t.Helper()
	n.await(fmt.Sprint(count, " ready pods"), func() error {
		if len(n.pods) != count || n.ready() != count || slices.ContainsFunc(old, func(p *pod) bool { return n.pods[p.Metadata.Name] == p }) {
			return fmt.Errorf("%d of %v are ready", n.ready(), slices.Sorted(maps.Keys(n.pods)))
		}
		return nil
	})
}

func (n *node) ready() (count int) {
	for _, p := range n.pods {
		if p.ready {
			count++
		}
	}
	return count
}

func (n *node) sync() {
	var list struct{ Items []*pod }
	n.do(http.MethodGet, core+"pods", "", &list)
	for name, p := range n.pods {
		if !slices.ContainsFunc(list.Items, func(listed *pod) bool { return listed.Metadata.UID == p.Metadata.UID }) {
			if p.process.Running() {
				p.process.Stop()
			}
			delete(n.pods, name)
		}
	}
	n.fewestReady = min(n.fewestReady, n.ready())
	for _, p := range list.Items {
		switch name := p.Metadata.Name; {
		case p.Spec.RestartPolicy == "Never" && p.Status.Phase == "Pending":
			n.command(p).Run(n.t).OK(n.t)
			n.report(p, "Succeeded")
		case p.Spec.RestartPolicy == "Never":
		case n.pods[name] == nil:
			p.process, n.pods[name] = n.command(p).Start(n.t, name), p
		default:
			p = n.pods[name]
			c := p.Spec.Containers[0]
			if ready := errors.Join(n.probe(p, c.StartupProbe), n.probe(p, c.LivenessProbe), n.probe(p, c.ReadinessProbe)) == nil; ready != p.ready {
				p.ready = ready
				n.report(p, "Running")
			}
		}
	}
}

func (n *node) report(p *pod, phase string) {
	status := fmt.Sprintf(`{"metadata": {"uid": %q}, "status": {"phase": %q, "conditions": [{"type": "Ready", "status": %q}]}}`,
		p.Metadata.UID, phase, map[bool]string{true: "True", false: "False"}[p.ready])
	_ = n.try(harness.Context(n.t), http.MethodPatch, core+"pods/"+p.Metadata.Name+"/status", status, nil) // it may have been deleted since
}

func (n *node) portURL(p *pod, name string) string {
	for _, port := range p.Spec.Containers[0].Ports {
		if port.Name == name {
			return n.sandbox.url(p.Metadata.Name, fmt.Sprint(port.ContainerPort))
		}
	}
	n.t.Fatalf("%s has no port named %q", p.Metadata.Name, name)
	return ""
}

func (n *node) probe(p *pod, which probe) error {
	return get(harness.Context(n.t), n.portURL(p, which.HTTPGet.Port)+which.HTTPGet.Path)
}

// command prepares a pod's files and variables, and returns its command line.
func (n *node) command(p *pod) harness.Command {
	name, c, variables := p.Metadata.Name, p.Spec.Containers[0], map[string]string{}
	harness.Check(n.t, os.RemoveAll(n.sandbox.path(name, "/")))
	n.mount(p)
	for _, from := range c.EnvFrom {
		if from.SecretRef.Name != "" {
			for key, value := range n.secret(from.SecretRef.Name) {
				variables[key] = string(value)
			}
			continue
		}
		err := n.try(harness.Context(n.t), http.MethodGet, core+"configmaps/"+from.ConfigMapRef.Name, "", &struct{ Data map[string]string }{variables})
		if err != nil && (!from.ConfigMapRef.Optional || !strings.Contains(err.Error(), "404 Not Found")) {
			n.t.Fatal(err)
		}
	}
	for _, v := range c.Env {
		if variables[v.Name] = v.Value; v.ValueFrom.FieldRef.FieldPath == "metadata.name" {
			variables[v.Name] = name
		}
	}
	var env, args []string
	for key, value := range variables {
		env = append(env, key+"="+value)
	}
	for _, arg := range c.Args {
		for key, value := range variables {
			arg = strings.ReplaceAll(arg, "$("+key+")", value)
		}
		if n.checkName(name, arg); filepath.IsAbs(arg) {
			arg = n.sandbox.path(name, arg)
		}
		args = append(args, arg)
	}
	p.env = n.sandbox.confine(name, env)
	return harness.Command{Path: harness.Quoin.Path(n.t), Args: n.sandbox.confine(name, args), Env: p.env}
}

// checkName holds an advertised name to its certificate and to the headless Service, as the sandbox replaces that name.
func (n *node) checkName(pod, arg string) {
	flag, address, _ := strings.Cut(arg, "=https://")
	side := map[string]string{"--advertise-client-urls": "server", "--initial-advertise-peer-urls": "peer"}[flag]
	if side == "" {
		return
	}
	host, _, _ := net.SplitHostPort(address)
	dir := n.sandbox.path(pod, "/etc/quoin/"+side)
	pair, err := tls.LoadX509KeyPair(dir+"/tls.crt", dir+"/tls.key")
	harness.Check(n.t, err)
	harness.Check(n.t, pair.Leaf.VerifyHostname(host))
	var listed struct{ Spec struct{ Subdomain string } }
	if n.do(http.MethodGet, core+"pods/"+pod, "", &listed); host != pod+"."+listed.Spec.Subdomain+".apps.svc" {
		n.t.Errorf("%s advertises %s, but its subdomain is %q", pod, host, listed.Spec.Subdomain)
	}
	n.do(http.MethodGet, core+"services/"+listed.Spec.Subdomain, "", nil)
}

// mount also brings a running pod's Secrets up to date. A claim's files last as long as the claim.
func (n *node) mount(p *pod) {
	for _, m := range p.Spec.Containers[0].VolumeMounts {
		v, at := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v volume) bool { return v.Name == m.Name })], n.sandbox.path(p.Metadata.Name, m.MountPath)
		if claim := v.PersistentVolumeClaim.ClaimName; claim != "" {
			var bound struct{ Metadata metadata }
			n.do(http.MethodGet, core+"persistentvolumeclaims/"+claim, "", &bound)
			disk := n.sandbox.path("volumes", bound.Metadata.UID)
			harness.Check(n.t, errors.Join(os.MkdirAll(disk+"/lost+found", 0o700), os.MkdirAll(filepath.Dir(at), 0o700)))
			if err := os.Symlink(disk, at); !os.IsExist(err) {
				harness.Check(n.t, err)
			}
			continue
		}
		all := n.secret(v.Secret.SecretName)
		files := all
		if v.Secret.Items != nil {
			files = map[string][]byte{}
			for _, item := range v.Secret.Items {
				files[item.Path] = all[item.Key]
			}
		}
		harness.Check(n.t, os.MkdirAll(at, 0o700))
		for name, content := range files {
			harness.Check(n.t, os.WriteFile(filepath.Join(at, name), content, 0o600))
		}
	}
}

// exec is `kubectl exec POD -- quoin ARGS`.
func (n *node) exec(pod string, args ...string) harness.Result {
	patient := []string{"ETCDCTL_DIAL_TIMEOUT=60s", "ETCDCTL_COMMAND_TIMEOUT=60s"}
	return harness.Command{Path: harness.Quoin.Path(n.t), Args: args, Env: slices.Concat(n.pods[pod].env, patient)}.Run(n.t)
}
