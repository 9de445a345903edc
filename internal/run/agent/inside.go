package agent

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

const (
	instructionsPath = sandbox.Home + "/.sandboxrun-instructions"
	maxInstructions  = 1 << 20

	// The exit codes of a program that could not be started.
	notExecutable = 126
	notFound      = 127
	aborted       = 128 + 6

	otherImage = "use an image with glibc and bash, such as the default one or any based on Debian, Ubuntu or Fedora"
)

// joinInstructions writes its arguments' files into one. It runs in the sandbox,
// so that a CLAUDE.md which is a symlink to a hidden file or to the host shows nothing.
const joinInstructions = `set -e
cd ` + sandbox.Workdir + `
for file; do
	text=$(<"$file")
	printf 'Instructions from %s:\n\n%s\n\n' "$file" "${text#$'\xef\xbb\xbf'}" >>` + instructionsPath + `
done`

func checkInstructions(p *policy.Policy, workdir string) error {
	for i, name := range p.Agent.Instructions {
		var problem string
		switch info, err := os.Stat(filepath.Join(workdir, name)); {
		case err != nil || !info.Mode().IsRegular():
			problem = "is not a file in " + workdir
		case info.Size() > maxInstructions:
			problem = fmt.Sprintf("is larger than %d MiB", maxInstructions>>20)
		default:
			continue
		}
		return &policy.Error{
			File: p.File, Line: p.Line(fmt.Sprintf("agent.instructions[%d]", i)),
			Message: fmt.Sprintf("agent.instructions: %s %s", name, problem),
			Fix:     "name a text file, relative to the workdir",
		}
	}
	return nil
}

// prepareInside gathers the instructions, and so also finds out whether the
// image has bash. The CLI starts without it, and then fails at each command.
func (s *Session) prepareInside(ctx context.Context) error {
	var output text.Tail
	code, err := s.runInside(ctx, hooks.Command{
		Args: hooks.Bash(joinInstructions, slices.Concat(s.policy.Agent.Instructions, s.imports)...), Stdout: &output, Stderr: &output,
	})
	_, setsPath := s.policy.Env.Set["PATH"]
	switch {
	case code == notFound && (setsPath || slices.Contains(s.policy.Env.Pass, "PATH")):
		s.end(record.Refused, "the CLI needs bash, and the policy's PATH leads to none: add the image's /usr/bin to it")
	case code == notFound:
		s.end(record.Refused, "the image lacks bash, which the CLI needs: "+otherImage)
	case code != 0:
		s.end(record.Refused, "cannot read agent.instructions in the sandbox: "+output.Text(s.Redactor.Text))
	case err == nil && len(s.skills.Sources) > 0:
		return s.checkSkills(ctx)
	}
	return err
}

// checkSkills refuses a run whose skills were made from a file that the sandbox
// is not shown. The host has left out hidden names, but not the target of a hidden link.
func (s *Session) checkSkills(ctx context.Context) error {
	const firstEmpty = `while IFS= read -r -d '' file; do [[ -s ` + sandbox.Workdir + `/$file ]] || { echo "$file"; exit 1; }; done`
	var output text.Tail
	code, err := s.runInside(ctx, hooks.Command{
		Args: hooks.Bash(firstEmpty), Stdin: strings.NewReader(strings.Join(s.skills.Sources, "\x00") + "\x00"), Stdout: &output,
	})
	if code != 0 {
		s.end(record.Refused, output.Text(s.Redactor.Text)+" belongs to a skill or a subagent, "+
			"but is hidden or missing in the sandbox: move it out of that folder")
	}
	return err
}

// diedAtStart explains why the CLI exited before it had called a hook.
func diedAtStart(binary string, code int, stderr string) ending {
	for _, sign := range []string{"error while loading shared libraries", "GLIBC_", "Error relocating"} {
		if strings.Contains(stderr, sign) {
			return ending{record.Refused, fmt.Sprintf("the image lacks a part of glibc that the CLI needs (%s): %s", stderr, otherImage)}
		}
	}
	// The kernel reports a missing dynamic loader as if the program were missing.
	if loader := loaderOf(binary); code == notFound && loader != "" {
		return ending{record.Refused, fmt.Sprintf("the image lacks glibc, which the CLI needs (it has no %s): %s", loader, otherImage)}
	}
	if code == notFound || code == notExecutable {
		return ending{record.Refused, "the CLI cannot run in this image, or on the engine's CPU: " + stderr}
	}
	if code == aborted {
		return ending{record.AgentError, withDetail("the CLI aborted while it started, as it does with too low a --pids", stderr)}
	}
	return ending{record.AgentError, withDetail(fmt.Sprintf("the CLI exited with code %d while it started", code), stderr)}
}

func loaderOf(binary string) string {
	file, err := elf.Open(binary)
	if err != nil {
		return ""
	}
	defer file.Close()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(segment.Open(), 256)) // only for a message
			return strings.TrimRight(string(name), "\x00")
		}
	}
	return ""
}

// addInstructions puts text after the policy's instructions, and returns both.
// The CLI takes only one addition to its system prompt.
func (s *Session) addInstructions(ctx context.Context, message string) (string, error) {
	all := text.NewHead(2 * MaxPrompt)
	code, err := s.runInside(ctx, hooks.Command{
		Args:  hooks.Bash(`printf %s "$(</dev/stdin)" >>"$1" && printf %s "$(<"$1")"`, instructionsPath),
		Stdin: bytes.NewReader(s.withoutKey([]byte(message))), Stdout: all,
	})
	if err == nil && code != 0 {
		err = fmt.Errorf("cannot add to agent.instructions in the sandbox: exit code %d", code)
	}
	return all.String(), err
}
