package setup

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/bcrypt"

	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
)

// APIServer is the client, and the user, that Kubernetes connects as.
const APIServer = "kube-apiserver"

// Gateway is the client whose certificate names no user.
const Gateway = "gateway"

// A Cluster is what an operator asks for.
type Cluster struct {
	Members []Member
	// BackupURL and DataDir may be empty. A relative DataDir is within each member's folder.
	BackupURL, DataDir string
	Kubernetes         bool
}

// Init plans the directory of a new cluster, and returns that with all that was left open. If the directory is there
// already, and is that cluster's, the plan is empty.
func Init(dir string, c Cluster, v Validity) (*Plan, Cluster, error) {
	free, err := vacant(dir)
	if err == nil {
		c.BackupURL, err = checkLocation(c.BackupURL)
	}
	switch {
	case err != nil:
		return nil, c, err
	case !free:
		c, err = compare(dir, c, v)
		return new(Plan), c, err
	case resolve(dir) == resolve("."):
		return nil, c, errors.New("the directory is renamed into place, so it cannot be the working directory: name a new one, such as prod")
	case len(c.Members) > cluster.MaxMembers:
		return nil, c, fmt.Errorf("a cluster has at most %d members", cluster.MaxMembers)
	}
	c.DataDir = cmp.Or(c.DataDir, defaultDataDir)
	if c.Members, err = place(c.Members, nil); err != nil {
		return nil, c, err
	}
	if err := checkDataDir(c.DataDir, c.Members, c.Members); err != nil {
		return nil, c, err
	}
	p := new(Plan)
	files, err := c.files(p, dir, v)
	p.create(resolve(dir), files)
	return p, c, err
}

// checkLocation returns a backup location that means the same in any working directory.
func checkLocation(location string) (string, error) {
	switch location = strings.TrimSpace(location); {
	case location == "":
		return "", nil
	case target.IsURL(location):
		return location, target.Check(location)
	case strings.HasPrefix(location, "~") || strings.Contains(location, ":"):
		return "", errors.New("the backup location is neither a directory's path, with no ~ or colon, nor a URL like s3://BUCKET/PREFIX")
	}
	return filepath.Abs(location)
}

func checkDataDir(dataDir string, members, all []Member) error {
	if strings.HasPrefix(dataDir, "~") {
		return fmt.Errorf("no shell will expand the ~ in %s: write the path out", dataDir)
	}
	if filepath.IsLocal(dataDir) {
		return nil
	}
	for _, m := range members {
		if i := slices.IndexFunc(all, func(other Member) bool { return other.Name != m.Name && m.sameMachine(other) }); i >= 0 {
			return fmt.Errorf("%s and %s are on one machine, so they cannot both keep their data in %s: without --data-dir, it is in each one's folder",
				m.Name, all[i].Name, dataDir)
		}
	}
	return nil
}

func (c Cluster) files(p *Plan, dir string, v Validity) (folder, error) {
	password := rand.Text()
	files := folder{PasswordFile: []byte(password + "\n")}
	var made []*authority
	for _, name := range []string{clientCA, peerCA} {
		a, keyFile, err := newAuthority(name, v.Now)
		if err != nil {
			return nil, err
		}
		made = append(made, a)
		files.add(authoritiesDir, folder{name + certSuffix: encode(a.cert), name + keySuffix: keyFile})
	}
	as := authorities{client: made[0], peer: made[1]}
	shared, err := c.sharedFiles(password)
	if err != nil {
		return nil, err
	}
	for _, m := range c.Members {
		own, err := as.memberFiles(p, dir, shared, m, c.Members, true, v)
		if err != nil {
			return nil, err
		}
		files.add(MemberFolder("", m.Name), own)
	}
	for _, name := range append(c.rootUsers(), Gateway) {
		own, err := as.clientFiles(p, dir, Client{Name: name, NoUser: name == Gateway}, c.Members, v)
		if err != nil {
			return nil, err
		}
		files.add(ClientFolder("", name), own)
	}
	return files, nil
}

// rootUsers has kube-apiserver too, since only root may compact.
func (c Cluster) rootUsers() []string {
	if c.Kubernetes {
		return []string{auth.Root, APIServer}
	}
	return []string{auth.Root}
}

// sharedFiles returns what all members have in common.
func (c Cluster) sharedFiles(password string) (folder, error) {
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.DefaultCost)
	if err != nil {
		return nil, err
	}
	users := c.rootUsers()
	users[0] += ":" + string(hash)
	var key [keyring.KeyBytes]byte
	_, _ = rand.Read(key[:]) // it never fails
	var settings bytes.Buffer
	err = founderConfig.Execute(&settings, c)
	return folder{
		ConfigFile:        settings.Bytes(),
		joinTokenFile:     []byte(rand.Text() + rand.Text() + "\n"),
		encryptionKeyFile: []byte(keyring.FormatKey(key)),
		rootUsersFile:     []byte(strings.Join(users, "\n") + "\n"),
	}, err
}

func (as authorities) memberFiles(p *Plan, dir string, shared folder, m Member, cluster []Member, founds bool, v Validity) (folder, error) {
	own, err := as.memberCertificates(p, dir, m.Name, []string{m.Host}, v)
	if err != nil {
		return nil, err
	}
	files := maps.Clone(shared)
	files.add(".", own)
	files[ConfigFile], err = personalize(shared[ConfigFile], m, cluster, founds)
	return files, err
}

// read returns the cluster that a directory has, with the settings of its first member.
func read(dir string) (c Cluster, _ authorities, _ error) {
	as, err := loadAuthorities(dir)
	if err != nil {
		return c, as, err
	}
	if c.Members, err = readMembers(dir); err != nil {
		return c, as, err
	}
	first := c.Members[0].Name
	cfg, err := readConfig(dir, first)
	if err != nil {
		return c, as, err
	}
	c.BackupURL, c.DataDir = cfg.BackupURL, cfg.DataDir
	if folder, err := filepath.Abs(MemberFolder(dir, first)); err == nil {
		c.DataDir = strings.TrimPrefix(c.DataDir, folder+"/")
	}
	_, err = os.Stat(ClientFolder(dir, APIServer))
	c.Kubernetes = err == nil && cfg.CompactAfter == 0
	return c, as, nil
}

// lacks returns the members of wanted that c does not have. It fails if c differs from wanted in any other way.
func (c Cluster) lacks(dir string, wanted Cluster, v Validity) (missing []Member, _ error) {
	const edit = "so nothing was written: edit " + ConfigFile + " in each member's folder"
	switch {
	case wanted.BackupURL != c.BackupURL:
		return nil, fmt.Errorf("%s was set up with another backup-url, or none, %s", dir, edit)
	case filepath.Clean(wanted.DataDir) != filepath.Clean(c.DataDir):
		return nil, fmt.Errorf("%s was set up with the data-dir %s, %s", dir, c.DataDir, edit)
	case wanted.Kubernetes && !c.Kubernetes:
		return nil, fmt.Errorf("%s was set up without --kubernetes, so nothing was written: name a new directory", dir)
	case c.Kubernetes && !wanted.Kubernetes:
		return nil, fmt.Errorf("%s was set up with --kubernetes, so nothing was written: name a new directory", dir)
	}
	for _, m := range wanted.Members {
		i := slices.IndexFunc(c.Members, func(has Member) bool { return strings.EqualFold(has.Name, m.Name) })
		if i < 0 {
			missing = append(missing, m)
		} else if has := c.Members[i]; has != m && (m.ClientPort != 0 || has.Host != m.Host || has.Name != m.Name) {
			return nil, fmt.Errorf("%s has %s at %s, so nothing was written: to replace that member, move %s away, and use --add",
				dir, has.Name, has.ClientURL(), MemberFolder(dir, has.Name))
		} else if f, err := readFile(filepath.Join(MemberFolder(dir, m.Name), serverPair+certSuffix)); err != nil {
			return nil, err
		} else if err := v.checkLifetime(f.Path, f.Certificates[0]); err != nil {
			return nil, err
		}
	}
	return missing, nil
}

// compare fails unless dir has what Init would write there: what is left open has its default.
func compare(dir string, wanted Cluster, v Validity) (Cluster, error) {
	c, _, err := read(dir)
	if err != nil {
		return c, fmt.Errorf("%s is not empty, so nothing was written; %w", dir, err)
	}
	wanted.DataDir, v.Lifetime = cmp.Or(wanted.DataDir, defaultDataDir), cmp.Or(v.Lifetime, DefaultLifetime)
	if wanted.Members, err = place(wanted.Members, nil); err != nil {
		return c, err
	}
	missing, err := c.lacks(dir, wanted, v)
	if err != nil {
		return c, err
	} else if len(missing) > 0 {
		return c, fmt.Errorf("%s has a cluster without %s, so nothing was written: give --add to add a member to it, or name a new directory", dir, missing[0].Name)
	}
	for _, m := range c.Members {
		if !slices.Contains(wanted.Members, m) {
			return c, fmt.Errorf("%s has the member %s too, so nothing was written: name all its members, or a new directory", dir, m.Name)
		}
	}
	return c, nil
}

// Add plans folders for the members that the directory lacks, which join its cluster and never found one. They take
// the settings and keys of its first member, as those are now. It returns the whole cluster.
func Add(dir string, wanted Cluster, v Validity) (*Plan, Cluster, error) {
	c, as, err := read(dir)
	if err == nil {
		wanted.BackupURL, err = checkLocation(wanted.BackupURL)
	}
	if err != nil {
		return nil, c, err
	}
	wanted.BackupURL, wanted.DataDir = cmp.Or(wanted.BackupURL, c.BackupURL), cmp.Or(wanted.DataDir, c.DataDir)
	wanted.Kubernetes = wanted.Kubernetes || c.Kubernetes
	added, err := c.lacks(dir, wanted, v)
	if err == nil {
		added, err = place(added, c.Members)
	}
	if err != nil {
		return nil, c, err
	}
	existing := c.Members
	c.Members = slices.Concat(existing, added)
	shared, err := readShared(dir, existing[0].Name)
	if err = cmp.Or(err, checkDataDir(c.DataDir, added, c.Members)); err != nil {
		return nil, c, err
	}
	p := new(Plan)
	for _, m := range added {
		path := MemberFolder(dir, m.Name)
		if free, err := vacant(path); err != nil || !free {
			return nil, c, cmp.Or(err, fmt.Errorf("%s has files, but no %s: move it away", path, ConfigFile))
		}
		files, err := as.memberFiles(p, dir, shared, m, existing, false, v)
		if err != nil {
			return nil, c, err
		}
		p.create(path, files)
	}
	return p, c, nil
}

// readShared returns a member's config file, and the files in its folder that this names.
func readShared(dir, name string) (folder, error) {
	cfg, err := readConfig(dir, name)
	if err != nil {
		return nil, err
	}
	from, err := filepath.Abs(MemberFolder(dir, name))
	if err != nil {
		return nil, err
	}
	shared := folder{}
	for _, path := range append(cfg.OptionFiles(),
		filepath.Join(from, ConfigFile), cfg.JoinTokenFile, cfg.EncryptionKeyFile, cfg.InitialRootUsersFile, cfg.ClientTLS.CRLFile, cfg.PeerTLS.CRLFile,
	) {
		if name, inside := strings.CutPrefix(path, from+"/"); inside {
			if shared[name], err = os.ReadFile(path); err != nil {
				return nil, fmt.Errorf("a new member needs a copy of this file: %w", err)
			}
		}
	}
	return shared, nil
}

// Cautions returns what an operator should know of a cluster before starting it.
func (c Cluster) Cautions() []string {
	var cautions []string
	spread := slices.ContainsFunc(c.Members, func(m Member) bool { return !m.sameMachine(c.Members[0]) })
	switch {
	case c.BackupURL == "":
		cautions = append(cautions, "There is no backup location, so there are no backups, and `quoin doctor` will say so.")
	case strings.HasPrefix(strings.ToLower(c.BackupURL), "s3:"):
		cautions = append(cautions, "Each member needs credentials for "+target.Redact(c.BackupURL)+", in that URL or in its environment.")
	case spread:
		cautions = append(cautions, c.BackupURL+" must be one shared directory, mounted on every member's machine.")
	}
	if n := len(c.Members); n%2 == 0 {
		cautions = append(cautions, fmt.Sprintf("%d members survive no more failures than %d, and `quoin doctor` will say so.", n, n-1))
	}
	return cautions
}

// APIServerFlags returns what kube-apiserver needs to use the cluster in dir.
func (c Cluster) APIServerFlags(dir string) []string {
	path := resolve(ClientFolder(dir, APIServer))
	return []string{
		"--etcd-servers=" + Endpoints(c.Members),
		"--etcd-cafile=" + filepath.Join(path, clientCA+certSuffix),
		"--etcd-certfile=" + filepath.Join(path, clientPair+certSuffix),
		"--etcd-keyfile=" + filepath.Join(path, clientPair+keySuffix),
	}
}
