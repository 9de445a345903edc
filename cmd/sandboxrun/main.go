// Command sandboxrun runs the Claude Code CLI in a container whose isolation
// it has proved.
package main

import (
	"os"

	"github.com/sandboxrun/sandboxrun/internal/cli"
	_ "github.com/sandboxrun/sandboxrun/internal/cli/headroom"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}
