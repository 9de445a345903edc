package images

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

const (
	toolGrace     = 20 * time.Second // for a cancelled tool to clean up
	toolTailLines = 12
)

// tool prepares a host program whose children all end with ctx.
func tool(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = toolAttributes()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = toolGrace
	return cmd
}

// runTool passes each line of cmd's output to watch, and puts the last ones in
// its error. A Stdout that is set keeps its lines.
func runTool(ctx context.Context, cmd *exec.Cmd, watch func(line string)) error {
	reader, writer := io.Pipe()
	cmd.Stderr = writer
	if cmd.Stdout == nil {
		cmd.Stdout = writer
	}
	done := make(chan error, 1)
	go func() {
		done <- cmd.Run()
		writer.Close()
	}()

	var tail []string
	for lines := bufio.NewScanner(reader); lines.Scan(); {
		line := text.Line(lines.Text())
		watch(line)
		tail = append(tail[max(0, len(tail)+1-toolTailLines):], line)
	}
	reader.Close()

	err := <-done
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s: %w\n  %s", cmd.Args[0], err, strings.Join(tail, "\n  "))
	}
	return nil
}
