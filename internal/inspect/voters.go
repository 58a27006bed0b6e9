package inspect

import "strconv"

const (
	// expectedName is the local file that keeps --bootstrap-expect, which is best removed once a cluster runs.
	expectedName = "expected-voters"
	// A list of founders goes out of date as members come and go, so it says only that a failure was to be survived.
	fewestTolerant = 3
)

// expectedVoters returns how many voters the member was last told to expect, and by which flag.
func expectedVoters(opts Options) (count int, flag string) {
	cfg, dir := opts.Config, opts.Member.Dir()
	saved, _ := dir.LoadLocal(expectedName) // without it there is one finding fewer
	count, _ = strconv.Atoi(string(saved))
	if cfg.BootstrapExpect > 0 && cfg.BootstrapExpect != count {
		count = cfg.BootstrapExpect
		if err := dir.SaveLocal(expectedName, strconv.AppendInt(nil, int64(count), 10)); err != nil {
			opts.Logger.Warn("cannot keep --bootstrap-expect for later starts", "error", err)
		}
	}
	if count > 0 {
		return count, "--bootstrap-expect"
	}
	return min(len(cfg.InitialCluster), fewestTolerant), "--initial-cluster"
}
