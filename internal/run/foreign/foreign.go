// Package foreign probes a sandbox that we did not make. Its report is only
// ever printed: nothing here can give a sandbox.Verified.
package foreign

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sandboxrun/sandboxrun/internal"
	"github.com/sandboxrun/sandboxrun/internal/guest"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/wall/canary"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/verify"
)

//go:embed deliver.sh
var deliver string

// launchTimeout allows for a launcher that first pulls an image.
const launchTimeout = 5 * time.Minute

const (
	notOurs = "sandboxrun did not make this sandbox and will start no agent in it. " +
		"Any finite limit passes, and the directory that it starts in is taken for its workdir. " +
		"If it runs on another machine, the canaries on this one say nothing."
	shellOnly = "The sandbox has no place from which a program can run, and no perl. " +
		"Its shell read what it could, but nothing was tried."
)

// Probe runs launcher with "sh" added, and probes what that shell runs in.
func Probe(ctx context.Context, launcher []string, progress func(string)) (*verify.Report, error) {
	canaries, err := canary.New()
	if err != nil {
		return nil, err
	}
	defer canaries.Close()
	plan := canaries.Plan()
	plan.Foreign = true

	began := time.Now()
	seen, tried, err := observe(ctx, launcher, plan.Canaries, progress)
	if err != nil {
		return nil, fmt.Errorf("nothing could be probed: %w\nThe launcher must run the program named after it, here sh, "+
			"with stdin attached and no terminal, as in 'docker run -i --rm IMAGE'", err)
	}
	report := &verify.Report{
		Version: 1, Time: began.UTC(), DurationMS: float64(time.Since(began).Milliseconds()),
		Sandbox: verify.Sandbox{
			Engine: "launcher", Launcher: launcher, Sandboxrun: internal.Version(),
			Kernel: strings.TrimSpace(seen.Files["/proc/sys/kernel/osrelease"]),
		},
		Notes: []string{evidence.Caveat, notOurs},
	}
	if !tried {
		report.Notes = append(report.Notes, shellOnly)
	}
	report.Add(verify.Judge(&evidence.Evidence{Plan: plan, Seen: seen})...)
	return report, nil
}

func observe(ctx context.Context, launcher []string, canaries evidence.Canaries, progress func(string)) (
	seen evidence.Observation, tried bool, err error,
) {
	ctx, cancel := context.WithTimeout(ctx, launchTimeout)
	defer cancel()
	stderr := text.NewHead(2000)
	cmd := exec.CommandContext(ctx, launcher[0], slices.Concat(launcher[1:], []string{"sh"})...)
	// The variable is a canary: it shows a launcher that passes on all of the host's.
	cmd.Env = append(os.Environ(), "SANDBOXRUN_CANARY="+canaries.Nonce)
	cmd.Stderr = stderr
	cmd.WaitDelay = 5 * time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return seen, false, err
	}
	if err := cmd.Start(); err != nil {
		return seen, false, err
	}
	closePipes := func() {
		_ = in.Close()
		_ = out.Close()
	}
	stop := context.AfterFunc(ctx, closePipes)
	defer stop()
	seen, tried, err = converse(ctx, in, bufio.NewReader(io.LimitReader(out, 2*evidence.MaxObservation)), canaries, progress)
	closePipes()
	waitErr := cmd.Wait()
	if err != nil {
		err = fmt.Errorf("%w: %s", errors.Join(err, waitErr), strings.TrimSpace(stderr.String()))
	}
	return seen, tried, err
}

func converse(ctx context.Context, in io.WriteCloser, out *bufio.Reader, canaries evidence.Canaries, progress func(string)) (
	seen evidence.Observation, tried bool, err error,
) {
	request, err := json.Marshal(evidence.Request{Canaries: canaries, Foreign: true})
	if err != nil {
		return seen, false, err
	}
	// Every value is our own, and holds no quote. A failed write shows as no greeting.
	_, _ = fmt.Fprintf(in, "name='%s' request='%s' files='%s' links='%s' dirs='%s'\n%s",
		evidence.NoncePrefix+canaries.Nonce, request,
		strings.Join(evidence.WatchedFiles, " "), strings.Join(evidence.WatchedLinks, " "),
		strings.Join(evidence.WatchedDirs, " "), deliver)
	arch, method, err := greeting(out)
	if err != nil {
		return seen, false, err
	}
	if method != "shell" {
		if err := sendProbe(ctx, in, arch, progress); err != nil {
			return seen, false, err
		}
	}
	_ = in.Close()
	output, err := io.ReadAll(out)
	if err != nil {
		return seen, false, err
	}
	if method == "shell" {
		return decodeShell(string(output)), false, nil
	}
	line, _, _ := strings.Cut(string(output), "\n")
	seen, err = evidence.DecodeObservation([]byte(line))
	return seen, true, err
}

// greeting skips whatever the launcher or the image's entrypoint prints first.
func greeting(out *bufio.Reader) (arch, method string, err error) {
	for {
		line, err := out.ReadString('\n')
		if err != nil {
			return "", "", errors.New("no shell answered")
		}
		if words := strings.Fields(line); len(words) == 3 && words[0] == "sandboxrun" {
			return words[1], words[2], nil
		}
	}
}

func sendProbe(ctx context.Context, in io.Writer, arch string, progress func(string)) error {
	path, err := guest.Binary(ctx, arch, progress)
	if err != nil {
		return err
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	_, err = in.Write(program)
	return err
}

// decodeShell reads the records of deliver.sh: kind, path and content, each
// ended by a NUL.
func decodeShell(output string) evidence.Observation {
	seen := evidence.Observation{Files: map[string]string{}, Links: map[string]string{}, Dirs: map[string][]string{}}
	lines := func(text string) []string { return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' }) }
	for fields := strings.Split(output, "\x00"); len(fields) > 3; fields = fields[3:] {
		path := fields[1]
		content := fields[2]
		switch fields[0] {
		case "file":
			seen.Files[path] = content
		case "link":
			seen.Links[path] = content
		case "dir":
			seen.Dirs[path] = lines(content)
		case "env":
			seen.Env = lines(content)
		}
	}
	return seen
}
