package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// restoreSettings are those that decide what a restore makes. It reads no other, so no other can make it fail.
var restoreSettings = []string{
	"config-file", "name", "data-dir", "default-data-dir", "wal-dir", "encryption-key-file", "max-level", "memory-budget",
	"initial-cluster", "initial-cluster-state", "initial-cluster-token", "initial-advertise-peer-urls", "listen-peer-urls",
	"join", "bootstrap-expect", "discovery-srv", "discovery", "discovery-endpoints",
}

// Restore is the settings of a member that is to be restored.
type Restore struct {
	// Config has the defaults for all that does not concern a restore. Its InitialCluster is never empty.
	Config Config
	// Ambiguity, unless it is nil, says why InitialCluster may not be the cluster that is meant, and what to give.
	Ambiguity error
	// Sources are the variables and files that settings were taken from.
	Sources []string
}

// LoadRestore reads a member's settings as its server would, except that flags win over a config file. If the
// variables in serviceFile, which need not exist, lead to the same data directory, they fill in what is not given.
func LoadRestore(args, environ []string, serviceFile string) (*Restore, error) {
	r, err := loadRestore(args, environ, nil)
	if err != nil {
		return nil, err
	}
	service := newLoader()
	variables := readEnvironmentFile(serviceFile)
	found := slices.Concat(service.readVariables(variables, "ETCD_"), service.readVariables(variables, "QUOIN_"))
	for i := range found {
		found[i].source += " in " + serviceFile
	}
	if !sameDirectory(service.dataDirOf(found), r.Config.DataDir) {
		return r, nil
	}
	return loadRestore(args, environ, found)
}

// dataDirOf returns the data directory that a service's variables name, or "".
func (l *loader) dataDirOf(variables []assignment) string {
	l.choose(variables)
	if file, ok := l.chosen["config-file"]; ok {
		inFile, _ := l.readFile(clean(file.text)) // a service that cannot start has no directory
		clear(l.chosen)
		l.choose(inFile)
	}
	return clean(l.chosen["data-dir"].text)
}

func sameDirectory(a, b string) bool {
	resolve := func(path string) string {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			path = target
		}
		abs, _ := filepath.Abs(path)
		return abs
	}
	return filepath.IsAbs(a) && resolve(a) == resolve(b)
}

func loadRestore(args, environ []string, service []assignment) (*Restore, error) {
	l := newLoader()
	flags, err := l.readFlags(args)
	if err != nil {
		return nil, err
	}
	for i, a := range service {
		service[i].setting = l.byName[a.setting.name]
	}
	choose := func(source []assignment) {
		l.choose(source)
		maps.DeleteFunc(l.chosen, func(name string, _ assignment) bool { return !slices.Contains(restoreSettings, name) })
	}
	choose(service)
	choose(l.readVariables(environ, "ETCD_"))
	choose(l.readVariables(environ, "QUOIN_"))
	choose(flags)
	replaced, err := l.replaceByFile()
	if err != nil {
		return nil, err
	}
	choose(flags)

	// These say how the service came by its cluster. A restored member has one, so they are only evidence.
	forming := map[string]assignment{}
	for _, name := range []string{"join", "bootstrap-expect", "discovery-srv", "discovery", "discovery-endpoints", "initial-cluster-state", "listen-peer-urls"} {
		if a, ok := l.chosen[name]; ok {
			forming[name] = a
			delete(l.chosen, name)
		}
	}
	if clean(forming["bootstrap-expect"].text) == "0" {
		delete(forming, "bootstrap-expect")
	}
	joins := !forming["join"].empty() || !forming["bootstrap-expect"].empty()
	if listen, ok := forming["listen-peer-urls"]; ok && joins && !l.given("initial-advertise-peer-urls") && !l.given("initial-cluster") {
		listen.setting = l.byName["initial-advertise-peer-urls"] // its default, on a server that joins
		l.chosen[listen.setting.name] = listen
	}
	if err := l.applyChosen(); err != nil {
		return nil, err
	}
	l.securityTypos = slices.DeleteFunc(l.securityTypos, func(s securityTypo) bool { return !slices.Contains(restoreSettings, s.meant.name) })
	if err := cmp.Or(l.checkSecurityTypos(), l.reportReplaced(replaced)); err != nil {
		return nil, err
	}
	if err := l.finishWithSource(); err != nil {
		return nil, err
	}
	if l.RequireData != "" {
		return nil, errors.New(l.RequireData)
	}
	r := &Restore{Config: l.Config, Ambiguity: l.ambiguity(forming)}
	for _, name := range restoreSettings {
		if l.inherited(name) {
			r.Sources = append(r.Sources, l.chosen[name].source)
		}
	}
	return r, nil
}

// inherited reports whether a setting comes from a variable or a file.
func (l *loader) inherited(name string) bool {
	return l.given(name) && !strings.HasPrefix(l.chosen[name].source, "--")
}

// ambiguity returns why the members must be named on the command line, or nil. A service's settings say how its
// cluster was first formed, and no backup says what became of that.
func (l *loader) ambiguity(forming map[string]assignment) error {
	const list, advertise = "initial-cluster", "initial-advertise-peer-urls"
	own, listed := l.InitialCluster[l.Name]
	if listed && l.given(advertise) && !SameURLs(own, l.AdvertisePeerURLs) {
		return fmt.Errorf("%s has %s for %q, but %s is %s: make them the same, or give both as flags",
			l.chosen[list].source, strings.Join(own, ","), l.Name, l.chosen[advertise].source, strings.Join(l.AdvertisePeerURLs, ","))
	}
	if nameless, ok := l.InitialCluster[""]; ok {
		return l.AskForMembers(l.chosen[list].source + " has no name for " + strings.Join(nameless, ","))
	}
	if l.given(list) && !l.inherited(list) {
		return nil
	}
	for _, name := range []string{"join", "discovery-srv", "discovery", "discovery-endpoints", "bootstrap-expect"} {
		if a, ok := forming[name]; ok && (name != "bootstrap-expect" || clean(a.text) != "1") {
			return l.AskForMembers(a.source + " forms the cluster, so the settings have no list of its members")
		}
	}
	if a := forming["initial-cluster-state"]; clean(a.text) == "existing" {
		return l.AskForMembers(a.source + " says that this member was added to a cluster, which may have changed since")
	}
	reachable := func(u URL) bool { return !u.Local() }
	if len(l.InitialCluster) == 1 && (l.inherited(list) || l.inherited(advertise)) && slices.ContainsFunc(URLs(own), reachable) {
		return l.AskForMembers("the settings name only this member, at an address through which others may have joined it")
	}
	return nil
}

// AskForMembers returns the error for a restore that cannot tell which members the new cluster is to have.
func (c *Config) AskForMembers(found string) error {
	urls := c.InitialCluster[c.Name]
	if urls == nil {
		urls = c.AdvertisePeerURLs
	}
	self := c.Name + "=" + strings.Join(urls, ","+c.Name+"=")
	return fmt.Errorf("%s: name the members of the new cluster. Run this on each of them with the same --initial-cluster=NAME=PEER-URL,NAME=PEER-URL,… "+
		"or, for this member alone, with --initial-cluster=%s", found, self)
}
