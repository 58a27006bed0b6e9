package config

import (
	"cmp"
	"errors"
	"maps"
	"slices"
)

// resolveCluster checks how the member is to find its cluster. A member that has data has found it, so a fault here
// only sets RequireData.
func (c *Config) resolveCluster() (err error) {
	if err := checkPrintable(c.Name); err != nil {
		return &settingError{"name", err}
	}
	if !slices.Contains([]string{"new", "existing"}, c.InitialClusterState) {
		return badSetting("initial-cluster-state", "%q is neither new nor existing", c.InitialClusterState)
	}
	if c.Join, err = normalURLs(c.withPeerScheme(c.Join)); err != nil {
		return &settingError{"join", err}
	}
	if c.BootstrapExpect > 1 && len(c.Join) == 0 {
		return badSetting("bootstrap-expect", "%d servers cannot find each other without --join", c.BootstrapExpect)
	}
	static, srv := len(c.InitialCluster) > 0, c.DiscoverySRV != ""
	if static && srv || static && c.joins() || srv && c.joins() {
		c.requireData(errors.New("a cluster forms in one way: give only one of --initial-cluster, --discovery-srv, and --join with --bootstrap-expect"))
	}
	if c.InitialCluster = c.validMembers(); c.InitialCluster == nil && !srv && !c.joins() {
		c.InitialCluster = map[string][]string{c.Name: c.AdvertisePeerURLs}
	}
	return nil
}

func (c *Config) requireData(reason error) { c.RequireData = cmp.Or(c.RequireData, reason.Error()) }

// validMembers returns InitialCluster without the entries that are malformed, or nil if none is left.
func (c *Config) validMembers() map[string][]string {
	cluster := make(map[string][]string, len(c.InitialCluster))
	owners := make(map[string]string)
	for _, name := range slices.Sorted(maps.Keys(c.InitialCluster)) {
		urls, err := advertised(c.InitialCluster[name], nil)
		switch err = cmp.Or(checkPrintable(name), err); {
		case err != nil:
			c.requireData(&settingError{"initial-cluster", err})
			continue
		case len(urls) == 0:
			c.requireData(badSetting("initial-cluster", "%q is not of the form NAME=URL", name))
			continue
		}
		for _, u := range urls {
			canonical := CanonicalURL(u)
			if other, taken := owners[canonical]; taken && other != name {
				c.requireData(badSetting("initial-cluster", "%q and %q have the same URL %s", other, name, u))
			}
			owners[canonical] = name
		}
		cluster[name] = urls
	}
	if len(cluster) == 0 {
		return nil
	}
	return cluster
}

// checkUnsupportedBootstrap keeps a server that was to be a proxy, or to find its cluster through etcd's discovery service,
// from founding one by itself.
func (l *loader) checkUnsupportedBootstrap() {
	if l.proxies {
		l.requireData(errors.New(l.chosen["proxy"].source + ": " + noProxy))
	}
	if l.discovers != "" && len(l.InitialCluster) == 0 && l.DiscoverySRV == "" && !l.joins() {
		l.requireData(errors.New(l.chosen[l.discovers].source + ": " + noDiscovery))
	}
}
