package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

type leaseListing struct {
	ID string `json:"id"`
}

type leaseResult struct {
	ID      string     `json:"id"`
	TTL     int64      `json:"ttl_seconds"`
	Granted int64      `json:"granted_seconds,omitempty"`
	Keys    []leaseKey `json:"keys,omitzero"`
}

type leaseKey struct {
	Key       *string `json:"key,omitempty"`
	KeyBase64 []byte  `json:"key_base64,omitempty"`
}

type leaseGrantResult struct {
	ID  string `json:"id,omitempty"`
	TTL int64  `json:"ttl_seconds"`
	adminOutcome
}

type leaseRevokeResult struct {
	ID string `json:"id"`
	// Deleted is absent if the caller may not read the keys.
	Deleted *int `json:"deleted,omitempty"`
	adminOutcome
}

func newLeaseCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "lease",
		Short:   "Grant, list, renew and revoke leases",
		Example: "  quoin lease grant 60\n  quoin put /workers/a up --lease 694d7a3c51e0b204\n  quoin lease keep-alive 694d7a3c51e0b204",
	}
	a := newAdmin(app, cmd)
	cmd.AddCommand(a.leaseGrant(), a.leaseRevoke(), a.leaseList(), a.leaseGet(), a.leaseKeepAlive())
	return cmd
}

func parseLeaseID(text string) (int64, error) {
	// etcdctl prints an ID with its highest bit set as a negative number.
	if id, err := strconv.ParseInt(strings.TrimSpace(text), 16, 64); err == nil {
		return id, nil
	}
	id, err := parseID("lease", text)
	if err != nil {
		return 0, usageErrorf("%q is not a lease's ID, which is hexadecimal", text)
	}
	return int64(id), nil
}

func leaseEnded(id int64) error {
	return exitError{exitNotFound, fmt.Errorf("there is no lease %x: it may have expired, or been revoked", uint64(id))}
}

func (a *admin) readLease(ctx context.Context, id int64, keys bool) (*pb.LeaseTimeToLiveResponse, error) {
	reply, err := a.leases().LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id, Keys: keys})
	if err != nil {
		return nil, err
	}
	if reply.GrantedTTL == 0 {
		return nil, leaseEnded(id)
	}
	slices.SortFunc(reply.Keys, slices.Compare)
	return reply, nil
}

func parseLeaseTTL(text string) (int64, error) {
	seconds, err := strconv.ParseInt(text, 10, 64)
	if d, notDuration := time.ParseDuration(text); err != nil && notDuration == nil {
		seconds, err = int64((d-1)/time.Second)+1, nil
		if d <= 0 {
			seconds = 0
		}
	}
	if err != nil || seconds <= 0 || seconds > clientv3.MaxLeaseTTL {
		return 0, usageErrorf("%q is not a TTL: give 1 to %d seconds, or a duration such as 10m", text, int64(clientv3.MaxLeaseTTL))
	}
	return seconds, nil
}

func (a *admin) leaseGrant() *cobra.Command {
	return a.changing(&cobra.Command{
		Use:     "grant TTL",
		Short:   "Make a lease",
		Long:    "Make a lease that ends, and deletes its keys, unless it is renewed within TTL: seconds, or a duration.",
		Example: "  quoin lease grant 60\n  quoin lease grant 10m --json",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ttl, err := parseLeaseTTL(args[0])
			if err != nil {
				return err
			}
			result := &leaseGrantResult{TTL: ttl, adminOutcome: adminOutcome{Changed: true, DryRun: a.dryRun}}
			if a.dryRun {
				if _, err := a.dial(cmd.Context()); err != nil {
					return err
				}
				return a.app.printf(result, "Would grant a lease for %ds.\n", ttl)
			}
			reply, err := a.leases().LeaseGrant(cmd.Context(), &pb.LeaseGrantRequest{TTL: ttl})
			if err != nil {
				return err
			}
			result.ID, result.TTL = formatID(uint64(reply.ID)), reply.TTL
			// Scripts take the second word of etcdctl's line.
			return a.app.printf(result, "Lease %s granted for %ds.\n", result.ID, result.TTL)
		},
	})
}

func (a *admin) leaseRevoke() *cobra.Command {
	return a.asking(&cobra.Command{
		Use:     "revoke ID",
		Short:   "End a lease, and delete its keys",
		Example: "  quoin lease revoke 694d7a3c51e0b204 --dry-run\n  quoin lease revoke 694d7a3c51e0b204 --yes",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			id, err := parseLeaseID(args[0])
			if err != nil {
				return err
			}
			ctx, result := cmd.Context(), &leaseRevokeResult{ID: formatID(uint64(id))}
			var effect string
			switch lease, err := a.readLease(ctx, id, true); {
			case errors.Is(err, rpctypes.ErrPermissionDenied): // it is enough that the caller may write them
				effect = "That deletes its keys, which this user may not list."
			case err != nil:
				return err
			case len(lease.Keys) == 0:
				result.Deleted, effect = new(0), "It has no keys."
			default:
				var keys []string
				for _, key := range lease.Keys {
					keys = append(keys, string(key))
				}
				result.Deleted, effect = new(len(keys)), fmt.Sprintf("That deletes %s: %s.", plural(len(keys), "key"), someOf(keys))
			}
			return a.report(result, adminStep{
				verb: "revoke", past: "Revoked", what: "lease " + result.ID, effect: effect, ask: true,
				do: func() error { return errorOf(a.leases().LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: id})) },
			})
		},
	})
}

func (a *admin) leaseList() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the IDs of the leases",
		Example: "  quoin lease list",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := a.leases().LeaseLeases(cmd.Context(), &pb.LeaseLeasesRequest{})
			if err != nil {
				return err
			}
			var ids []string
			for _, lease := range list.Leases {
				ids = append(ids, formatID(uint64(lease.ID)))
			}
			return printNames(a.app, ids, func(id string) leaseListing { return leaseListing{id} })
		},
	}
}

func (a *admin) leaseGet() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "get ID",
		Aliases: []string{"timetolive"},
		Short:   "Show the time that a lease has left, and its keys",
		Example: "  quoin lease get 694d7a3c51e0b204 --keys",
		Args:    cobra.ExactArgs(1),
	}
	withKeys := cmd.Flags().Bool("keys", false, "list its keys")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := parseLeaseID(args[0])
		if err != nil {
			return err
		}
		lease, err := a.readLease(cmd.Context(), id, *withKeys)
		if err != nil {
			return err
		}
		result := leaseResult{ID: formatID(uint64(id)), TTL: max(lease.TTL, 0), Granted: lease.GrantedTTL}
		if *withKeys {
			result.Keys = make([]leaseKey, len(lease.Keys))
			for i, key := range lease.Keys {
				result.Keys[i].Key, result.Keys[i].KeyBase64 = textOrBytes(key)
			}
		}
		return a.app.print(result, func(w io.Writer) {
			fmt.Fprintf(w, "Lease %s has %ds left of %ds.\n", result.ID, result.TTL, result.Granted)
			for _, key := range lease.Keys {
				fmt.Fprintln(w, escape(string(key)))
			}
		})
	}
	return cmd
}

func (a *admin) leaseKeepAlive() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "keep-alive ID",
		Short:   "Renew a lease until interrupted",
		Long:    "Renew a lease until interrupted. The exit code is 4 if the lease has ended.",
		Example: "  quoin lease keep-alive 694d7a3c51e0b204\n  quoin lease keep-alive 694d7a3c51e0b204 --once",
		Args:    cobra.ExactArgs(1),
	}
	once := cmd.Flags().Bool("once", false, "renew it once, and exit")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := parseLeaseID(args[0])
		if err != nil {
			return err
		}
		return a.keepAlive(cmd.Context(), id, *once)
	}
	return cmd
}

func (a *admin) keepAlive(ctx context.Context, id int64, once bool) error {
	client, err := a.dial(ctx)
	if err != nil {
		return err
	}
	renewed := func(ttl int64) error {
		return a.app.printf(leaseResult{ID: formatID(uint64(id)), TTL: ttl}, "Lease %x renewed for %ds.\n", uint64(id), ttl)
	}
	// The stream closes without a reason. So a single call comes before it, and after it to learn why.
	for {
		call, cancel := a.timeout(ctx)
		reply, err := client.KeepAliveOnce(call, clientv3.LeaseID(id))
		cancel()
		switch {
		case ctx.Err() != nil && !once:
			return nil
		case errors.Is(err, rpctypes.ErrLeaseNotFound):
			return leaseEnded(id)
		case err != nil:
			return err
		case once:
			return renewed(reply.TTL)
		}
		replies, err := client.KeepAlive(ctx, clientv3.LeaseID(id))
		if err != nil {
			return err
		}
		for reply := range replies {
			if err := renewed(reply.TTL); err != nil {
				return err
			}
		}
	}
}
