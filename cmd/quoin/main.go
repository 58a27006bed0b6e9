// Command quoin is a replicated key-value store that speaks etcd's API, and the tools to run it.
package main

import (
	"os"

	"github.com/quoinkv/quoin/internal/cli"
)

func main() {
	os.Exit(cli.Run(os.Args[1:], os.Environ(), os.Stdin, os.Stdout, os.Stderr))
}
