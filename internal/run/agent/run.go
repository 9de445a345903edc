package agent

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// MaxPrompt is the most bytes in a prompt: more than any model's window holds.
const MaxPrompt = 8 << 20

// interruptGrace is how long the CLI has to report after SIGINT.
const interruptGrace = 8 * time.Second

// Run gives the CLI one prompt and waits for the end. Its results are Host's.
func Run(ctx context.Context, config Config, prompt string) (*run.Job, error) {
	if err := checkPrompt(prompt); err != nil {
		return nil, err
	}
	config.Mode = cmp.Or(config.Mode, policy.ModeBypass)
	config.Limiter = cmp.Or(config.Limiter, gateway.NewLimiter())
	return Host(ctx, config, func(ctx context.Context, s *Session) error { return s.Prompt(ctx, prompt) })
}

func checkPrompt(prompt string) error {
	switch {
	case strings.TrimSpace(prompt) == "":
		return &policy.Error{Message: "the prompt is empty", Fix: "say what the agent is to do"}
	case len(prompt) > MaxPrompt:
		return &policy.Error{
			Message: fmt.Sprintf("the prompt is larger than %d MiB", MaxPrompt>>20),
			Fix:     "put the text in a file in the workdir, and name that file in the prompt",
		}
	case !utf8.ValidString(prompt):
		return &policy.Error{Message: "the prompt is not UTF-8 text", Fix: "save it as UTF-8"}
	}
	return nil
}

// Prompt runs the CLI on one prompt, with nobody watching, and concludes.
func (s *Session) Prompt(ctx context.Context, prompt string) error {
	s.Result.Prompt = record.Event{Text: prompt}.Redacted(s.Redactor.Text).Text
	var stderr text.Tail
	process, err := s.Start(ctx, sandbox.Command{
		Args:  append([]string{claude.NoWakeUp}, claude.PrintArgs...),
		Env:   claude.UnattendedEnv(s.policy, s.config.Limiter != nil),
		Stdin: bytes.NewReader(claude.Prompt(prompt)), Stdout: s.stream.Writer(s.stream.Observe), Stderr: &stderr,
	})
	if err != nil {
		return err
	}
	code, err := await(ctx, process)
	if err != nil {
		return err
	}
	return s.Conclude(ctx, code, stderr.Text(s.Redactor.Text))
}

// await waits for the CLI. If ctx ends first it interrupts the CLI, which then
// still reports its turns and cost, and kills it if that takes too long.
func await(ctx context.Context, process *sandbox.Process) (int, error) {
	exited := make(chan struct{})
	defer close(exited)
	defer context.AfterFunc(ctx, func() {
		// Either signal fails only if the process or the sandbox has gone.
		_ = process.Signal(syscall.SIGINT)
		select {
		case <-exited:
		case <-time.After(interruptGrace):
			_ = process.Signal(syscall.SIGKILL)
		}
	})()
	return process.Wait()
}
