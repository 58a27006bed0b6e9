package bundle

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/version"
)

// maxListed bounds the entries of disk.json.
const maxListed = 10000

type process struct {
	Version    string    `json:"version"`
	GoVersion  string    `json:"go_version"`
	Platform   string    `json:"platform"`
	Time       time.Time `json:"time"`
	CPUs       int       `json:"cpus"`
	MaxProcs   int       `json:"gomaxprocs"`
	Goroutines int       `json:"goroutines"`
	Modules    []string  `json:"modules"`
}

func describeProcess() (process, error) {
	p := process{
		Version: version.String(), GoVersion: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Time: time.Now().UTC(),
		CPUs: runtime.NumCPU(), MaxProcs: runtime.GOMAXPROCS(0), Goroutines: runtime.NumGoroutine(),
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, m := range build.Deps {
			p.Modules = append(p.Modules, m.Path+" "+m.Version)
		}
	}
	return p, nil
}

type setting struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Default bool   `json:"default,omitempty"`
}

func settingsOf(cfg config.Config) (settings []setting) {
	for _, s := range config.Describe(cfg) {
		shown := setting{s.Name, hideCredentials(s.Value), s.Source == config.SourceDefault}
		switch {
		case shown.Default:
		case s.Name == "auth-token": // it accepts options of any name
			if kind, _, hasOptions := strings.Cut(s.Value, ","); hasOptions {
				shown.Value = kind + "," + hidden
			}
		case strings.HasSuffix(s.Name, "-token"):
			shown.Value = hidden
		}
		settings = append(settings, shown)
	}
	return settings
}

// raftView is the cluster as one member sees it, which in a partition is not as the others do.
type raftView struct {
	Role    string     `json:"role"`
	Leader  string     `json:"leader_id"`
	Term    uint64     `json:"term"`
	Commit  uint64     `json:"commit"`
	Applied uint64     `json:"applied"`
	Level   uint32     `json:"level"`
	Trouble string     `json:"trouble,omitempty"`
	Members []peerView `json:"members"`
}

type peerView struct {
	ID        string    `json:"id"`
	Learner   bool      `json:"learner,omitempty"`
	Connected bool      `json:"connected"`
	Since     time.Time `json:"since"`
	HeardAt   time.Time `json:"heard_at,omitzero"`
	Applied   uint64    `json:"applied,omitempty"`
	Match     uint64    `json:"match,omitempty"`
	Stalled   bool      `json:"stalled,omitempty"`
}

func viewRaft(m *member.Member, r Redactor) (view raftView, err error) {
	var health roster.Health
	err = m.ViewCluster(context.Background(), func(v *roster.View) {
		health, view = v.Health, raftView{
			Role: v.Raft.Role.String(), Leader: logging.ID(v.Raft.Leader), Term: v.Raft.Term, Commit: v.Raft.Commit, Applied: v.Raft.Applied,
			Level: uint32(v.State.Cluster().Level()),
		}
		for _, p := range v.Members {
			view.Members = append(view.Members, peerView{
				ID: logging.ID(p.ID), Learner: p.Learner, Connected: p.Connected, Since: p.Since.UTC(), HeardAt: p.HeardAt.UTC(),
				Applied: p.Report.GetApplied(), Match: p.Match, Stalled: p.Report.GetStalled(),
			})
		}
	})
	view.Trouble = r.Text(cmp.Or(health.Fenced, health.Halted, health.Short))
	return view, err
}

type diskFile struct {
	Path     string    `json:"path"`
	Bytes    int64     `json:"bytes"`
	Mode     string    `json:"mode"`
	Modified time.Time `json:"modified"`
}

// listFiles lists Quoin's and etcd's own folders. The data directory may be a volume that holds other things too.
func listFiles(cfg config.Config) (files []diskFile, err error) {
	for _, dir := range []string{cfg.DataDir, cfg.WALDir} {
		if dir == "" {
			continue
		}
		err = errors.Join(err, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
			switch {
			case path == ".":
				return err
			case len(files) == maxListed:
				return fs.SkipAll
			case !strings.HasPrefix(path, "quoin") && !strings.HasPrefix(path, "member"):
				if entry.IsDir() {
					return fs.SkipDir
				}
			case err == nil:
				if info, err := entry.Info(); err == nil { // files come and go
					files = append(files, diskFile{filepath.Join(dir, path), info.Size(), info.Mode().String(), info.ModTime().UTC()})
				}
			}
			return nil
		}))
	}
	return files, err
}
