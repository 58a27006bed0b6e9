package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/config"
)

// withServerFlags makes cmd take the server's flags, variables and config file beside its own flags, and run with
// what they come to. Those flags are etcd's, in Go's own syntax, so cobra cannot parse them.
func (a *app) withServerFlags(load func(args, environ []string) (*config.Loaded, error), cmd *cobra.Command,
	run func(*cobra.Command, *config.Loaded) error,
) *cobra.Command {
	cmd.DisableFlagParsing, cmd.DisableFlagsInUseLine = true, true
	cmd.ValidArgsFunction = completeServerFlags
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		rest, err := takeOwnFlags(cmd, args)
		if err != nil {
			return exitError{exitUsage, err}
		}
		loaded, err := load(rest, a.environ)
		_, misused := errors.AsType[*config.UsageError](err)
		switch {
		case err == nil:
			return run(cmd, loaded)
		case errors.Is(err, config.ErrHelp):
			return cmd.Help()
		case errors.Is(err, config.ErrVersion):
			return printVersion(a)
		case misused:
			return exitError{exitUsage, err}
		}
		return err
	}
	return cmd
}

// takeOwnFlags parses the arguments that name cmd's own flags, and returns the others.
func takeOwnFlags(cmd *cobra.Command, args []string) (rest []string, err error) {
	flags := cmd.Flags()
	flags.AddFlagSet(cmd.InheritedFlags())
	var own []string
	for i := 0; i < len(args); i++ {
		name, _, hasValue := strings.Cut(strings.TrimPrefix(args[i], "--"), "=")
		flag := flags.Lookup(name)
		if !strings.HasPrefix(args[i], "--") || flag == nil || name == "help" {
			rest = append(rest, args[i])
			continue
		}
		own = append(own, args[i])
		if !hasValue && flag.NoOptDefVal == "" && i+1 < len(args) {
			i++
			own = append(own, args[i])
		}
	}
	return rest, flags.Parse(own)
}

func completeServerFlags(_ *cobra.Command, args []string, typed string) (found []cobra.Completion, _ cobra.ShellCompDirective) {
	flags := config.Flags()
	name, _, joined := strings.Cut(typed, "=")
	if !strings.HasPrefix(typed, "-") && len(args) > 0 {
		name = args[len(args)-1]
	} else if !joined {
		for _, f := range flags {
			if strings.HasPrefix("--"+f.Name, typed) {
				found = append(found, cobra.CompletionWithDesc("--"+f.Name, f.Help))
			}
		}
		return found, cobra.ShellCompDirectiveNoFileComp
	}
	switch i := slices.IndexFunc(flags, func(f config.Flag) bool { return "--"+f.Name == name }); {
	case i < 0:
		return nil, cobra.ShellCompDirectiveNoFileComp
	case flags[i].Path:
		return nil, cobra.ShellCompDirectiveDefault
	default:
		return flags[i].Choices, cobra.ShellCompDirectiveNoFileComp
	}
}
