package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/net/poll"
)

// keyringPollInterval is how often --wait asks.
const keyringPollInterval = 200 * time.Millisecond

func newKeyringCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keyring",
		Short: "Manage encryption at rest",
		Long: `Values, password hashes and the token signing key are encrypted with a data key. Data
keys are stored wrapped by the key-encryption key, which each member reads from
--encryption-key-file. Encryption turns on once every member has the same one.`,
		Example: "  quoin keyring generate /etc/quoin/key\n  quoin keyring list\n  quoin keyring rotate --wait\n  quoin keyring remove 1",
	}
	cmd.AddCommand(newKeyringGenerateCommand(app), newKeyringListCommand(app), newKeyringRotateCommand(app), newKeyringRemoveCommand(app))
	return cmd
}

type keyringCall func(context.Context, quoinpb.KeyringClient) (*quoinpb.KeyringStatus, error)

func listKeys(ctx context.Context, client quoinpb.KeyringClient) (*quoinpb.KeyringStatus, error) {
	return client.List(ctx, &quoinpb.ListKeysRequest{})
}

// withKeyringCall makes cmd send one call, and print the keyring that results.
func withKeyringCall(app *app, cmd *cobra.Command, call keyringCall) *cobra.Command {
	conn := app.connectionFlags(cmd)
	wait := cmd.Flags().Bool("wait", false, "wait until every member has re-encrypted its data with the newest keys")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client := quoinpb.NewKeyringClient(conn)
		status, err := call(cmd.Context(), client)
		if err == nil && *wait {
			status, err = awaitKeyring(cmd.Context(), app, client, status)
		}
		if err != nil {
			return err
		}
		result := newKeyringResult(status)
		return app.print(result, func(w io.Writer) { result.show(app, w) })
	}
	return cmd
}

func awaitKeyring(ctx context.Context, app *app, client quoinpb.KeyringClient, status *quoinpb.KeyringStatus) (_ *quoinpb.KeyringStatus, err error) {
	bar := app.progress("Re-encrypting", status.TotalBytes)
	defer bar.done()
	for told := ""; err == nil && !purged(status); status, err = listKeys(ctx, client) {
		if status.Resealing {
			bar.set(status.ResealedBytes)
		}
		if status.Waiting != told && status.Waiting != "" {
			told = status.Waiting
			fmt.Fprintln(app.stderr, "Waiting:", escape(told))
		}
		if err := poll.Pause(ctx, keyringPollInterval); err != nil {
			return nil, err
		}
	}
	return status, err
}

// purged reports whether the members have done all that they do by themselves.
func purged(status *quoinpb.KeyringStatus) bool {
	return status.Waiting == "" && !slices.ContainsFunc(status.Members, func(m *quoinpb.KeyringStatus_Member) bool { return !m.Purged })
}

func newKeyringListCommand(app *app) *cobra.Command {
	return withKeyringCall(app, &cobra.Command{
		Use:     "list",
		Short:   "Show the data keys, and the progress of re-encryption",
		Example: "  quoin keyring list\n  quoin keyring list --wait",
		Args:    cobra.NoArgs,
	}, listKeys)
}

func newKeyringRotateCommand(app *app) *cobra.Command {
	return withKeyringCall(app, &cobra.Command{
		Use:     "rotate",
		Short:   "Make a new data key, and re-encrypt stored data with it in the background",
		Example: "  quoin keyring rotate --wait",
		Args:    cobra.NoArgs,
	}, func(ctx context.Context, client quoinpb.KeyringClient) (*quoinpb.KeyringStatus, error) {
		return client.Rotate(ctx, &quoinpb.RotateKeyRequest{})
	})
}

func newKeyringRemoveCommand(app *app) *cobra.Command {
	var id uint64
	return withKeyringCall(app, &cobra.Command{
		Use:     "remove ID",
		Short:   "Destroy a data key that is no longer in use",
		Example: "  quoin keyring rotate --wait\n  quoin keyring remove 1",
		Args: func(_ *cobra.Command, args []string) (err error) {
			if id, err = strconv.ParseUint(strings.Join(args, " "), 10, 32); err != nil {
				return usageErrorf("give the number of one key; `quoin keyring list` shows them")
			}
			return nil
		},
	}, func(ctx context.Context, client quoinpb.KeyringClient) (*quoinpb.KeyringStatus, error) {
		return client.Remove(ctx, &quoinpb.RemoveKeyRequest{Id: uint32(id)})
	})
}

// keyringResult is the result of "quoin keyring list", "rotate" and "remove".
type keyringResult struct {
	Encrypted bool `json:"encrypted"`
	// Settled means that no member's files hold anything unencrypted or under an older key.
	Settled          bool            `json:"settled"`
	Waiting          string          `json:"waiting,omitempty"`
	KeyEncryptionKey string          `json:"key_encryption_key,omitempty"`
	Resealing        *reencrypting   `json:"resealing,omitempty"`
	Keys             []dataKey       `json:"keys"`
	Members          []keyringMember `json:"members"`
}

type reencrypting struct {
	DoneBytes  int64 `json:"done_bytes"`
	TotalBytes int64 `json:"total_bytes"`
}

type dataKey struct {
	ID      uint32    `json:"id"`
	Created time.Time `json:"created"`
	State   string    `json:"state"` // "active", "in-use" or "unused"
}

type keyringMember struct {
	ID           string   `json:"id"`
	Name         string   `json:"name"`
	Fingerprints []string `json:"fingerprints"`
	Purged       bool     `json:"purged"`
	// Leftovers are the paths of data that the member does not use, and so never encrypts.
	Leftovers []string `json:"leftovers"`
	// Unchecked says why they are not known.
	Unchecked string `json:"unchecked,omitempty"`
}

func newKeyringResult(status *quoinpb.KeyringStatus) keyringResult {
	s := keyringResult{
		Encrypted: len(status.Keys) > 0, Settled: purged(status), Waiting: status.Waiting, KeyEncryptionKey: status.Wrapper,
		Keys: []dataKey{},
	}
	if status.Resealing {
		s.Resealing = &reencrypting{status.ResealedBytes, status.TotalBytes}
	}
	for _, key := range status.Keys {
		state := "unused"
		if key.Active {
			state = "active"
		} else if key.InUse {
			state = "in-use"
		}
		s.Keys = append(s.Keys, dataKey{key.Id, time.UnixMilli(key.CreatedMs).UTC(), state})
	}
	for _, m := range status.Members {
		s.Members = append(s.Members, keyringMember{formatID(m.Id), m.Name, orEmpty(m.Fingerprints), m.Purged, orEmpty(m.Leftovers), m.Unchecked})
		s.Settled = s.Settled && len(m.Leftovers) == 0 && m.Unchecked == ""
	}
	slices.SortStableFunc(s.Members, func(a, b keyringMember) int { return strings.Compare(a.Name, b.Name) })
	return s
}

func (s keyringResult) show(app *app, w io.Writer) {
	if !s.Encrypted {
		fmt.Fprintf(w, "Encryption at rest is off: %s.\n", escape(s.Waiting))
		return
	}
	keys := app.table(w, "KEY", "CREATED", "STATE")
	for _, key := range s.Keys {
		keys.row(fmt.Sprint(key.ID), formatMoment(key.Created), key.State)
	}
	keys.flush()
	fmt.Fprintln(w)
	members := app.table(w, "MEMBER", "ID", "KEY FILE", "OLD DATA")
	for _, m := range s.Members {
		old := app.paint(warn, "on disk")
		if m.Purged && m.Unchecked != "" {
			old = app.paint(warn, "unknown")
		} else if m.Purged && len(m.Leftovers) == 0 {
			old = app.paint(good, "purged")
		}
		members.row(escape(m.Name), m.ID, escape(strings.Join(m.Fingerprints, ", ")), old)
	}
	members.flush()

	fmt.Fprintf(w, "\nThe data keys are wrapped by key-encryption key %s.\n", escape(s.KeyEncryptionKey))
	if r := s.Resealing; r != nil {
		fmt.Fprintf(w, "Re-encrypting: %s of %s done.\n", formatBytes(r.DoneBytes), formatBytes(r.TotalBytes))
	}
	if s.Waiting != "" {
		fmt.Fprintln(w, app.paint(warn, "Waiting: "+escape(s.Waiting)+"."))
	}
	purging, leftovers := false, false
	for _, m := range s.Members {
		purging, leftovers = purging || !m.Purged, leftovers || len(m.Leftovers) > 0
		for _, path := range m.Leftovers {
			fmt.Fprintln(w, app.paint(warn, fmt.Sprintf("%s keeps %s, which may hold data that is unencrypted or under an older key.", escape(m.Name), escape(path))))
		}
		if m.Unchecked != "" {
			fmt.Fprintln(w, app.paint(warn, fmt.Sprintf("%s could not be asked what else its directories hold: %s.", escape(cmp.Or(m.Name, m.ID)), escape(m.Unchecked))))
		}
	}
	if leftovers {
		fmt.Fprintln(w, "Quoin does not use, encrypt or delete those files. Delete them once you no longer need them.")
	}
	if s.Settled {
		fmt.Fprintln(w, "All data is encrypted with the active key, and no other key-encryption key is needed.")
	} else if purging && s.Waiting == "" && s.Resealing == nil {
		fmt.Fprintln(w, "The members are purging old data from their files. `quoin keyring list --wait` waits for that.")
	}
}
