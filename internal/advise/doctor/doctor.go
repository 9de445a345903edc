// Package doctor finds what a machine lacks for running sandboxes.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/claude/provider"
	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/run/engines"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Status says how much a finding matters.
type Status string

// The statuses. Only Missing keeps a sandbox from starting.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Missing Status = "missing"
)

// Finding is the result of one check. Unless all is well, Detail ends with the fix.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
}

// Options are the choices of the runs that the machine should be fit for.
type Options struct {
	// Flag gives the value of --image, or of a flag that chooses the engine.
	Flag     func(name string) string
	Progress func(string)
}

// Examine runs every check. The error is a mistake in the options.
func Examine(ctx context.Context, o Options) ([]Finding, error) {
	chosen, err := engines.Choose(o.Flag("engine"), o.Flag)
	if err != nil {
		return nil, err
	}
	findings := examineEngines(ctx, o)
	if cluster := engines.Cluster(chosen); cluster != nil {
		findings = append(findings, examineCluster(ctx, cluster)...)
	}
	findings = append(findings, examineDirs(), examineGit())
	// Only a start can show that limits, user namespaces and seccomp work.
	if Healthy(findings) {
		findings = append(findings, examineStart(ctx, chosen, o))
	}
	return append(findings, examineAgent(), examineKey(ctx)), nil
}

// Healthy reports whether nothing is missing.
func Healthy(findings []Finding) bool {
	return !slices.ContainsFunc(findings, func(f Finding) bool { return f.Status == Missing })
}

func find(check, detail string, err error, otherwise Status) Finding {
	if err != nil {
		return Finding{check, otherwise, err.Error()}
	}
	return Finding{check, OK, detail}
}

// examineEngines needs the named engine, or else either one.
func examineEngines(ctx context.Context, o Options) (findings []Finding) {
	names := []string{"docker", "oci"}
	usable := false
	if name := o.Flag("engine"); name != "" {
		names = []string{strings.ToLower(name)}
	}
	for _, name := range names {
		var host sandbox.Host
		engine, err := engines.Choose(name, o.Flag)
		if err == nil {
			host, err = engine.Host(ctx)
		}
		usable = usable || err == nil
		detail := fmt.Sprintf("version %s, runtime %s", host.Version, host.Runtime)
		findings = append(findings, find(name+" engine", detail, err, Missing))
	}
	for i, f := range findings {
		if usable && f.Status == Missing {
			findings[i].Status = Warning
			findings[i].Detail = "one engine is enough, but " + f.Detail
		}
	}
	return findings
}

func examineDirs() Finding {
	cache, cacheErr := disk.CacheDir()
	state, stateErr := disk.StateDir()
	return find("directories", cache+" and "+state, errors.Join(cacheErr, stateErr), Missing)
}

func examineGit() Finding {
	path, err := exec.LookPath("git")
	if err != nil {
		err = errors.New("git makes and applies the patches: install it (on Debian: apt install git)")
	}
	return find("git", path, err, Missing)
}

func examineStart(ctx context.Context, engine sandbox.Engine, o Options) Finding {
	detail, err := start(ctx, engine, o)
	return find("sandbox", detail, err, Missing)
}

func start(ctx context.Context, engine sandbox.Engine, o Options) (string, error) {
	dir, remove, err := disk.TempDir()
	if err != nil {
		return "", err
	}
	defer remove()
	options := sandbox.Options{
		Policy: &policy.Policy{Image: o.Flag("image")}, Progress: o.Progress,
		Workdir: filepath.Join(dir, "work"), RunDir: filepath.Join(dir, "run"),
	}
	if err := errors.Join(os.Mkdir(options.Workdir, 0o700), os.Mkdir(options.RunDir, 0o700)); err != nil {
		return "", err
	}
	if engines.Cluster(engine) != nil {
		options.Policy.Workdir.Copy = true
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, clusterPatience, fmt.Errorf("no pod started in %s", clusterPatience))
		defer cancel()
	}
	box, err := sandbox.Start(ctx, engine, options)
	if err != nil {
		return "", err
	}
	report := box.Report()
	_, err = box.Close()
	return fmt.Sprintf("%d probes passed on %s, with image %s", len(report.Probes), report.Sandbox.Engine, report.Sandbox.Image), err
}

func examineAgent() Finding {
	const check = "Claude Code CLI"
	if images.HasAgent() {
		return Finding{check, OK, images.AgentVersion + " is cached"}
	}
	_, err := exec.LookPath("npm")
	if err != nil {
		err = errors.New("npm fetches it on first use: install npm (on Debian: apt install npm), " +
			"or give --agent-binary; exec and verify need neither")
	}
	return find(check, "npm will fetch "+images.AgentVersion+" on first use", err, Warning)
}

func examineKey(ctx context.Context) Finding {
	p, err := provider.Read(ctx, os.Getenv)
	if err != nil {
		return Finding{"model key", Warning, err.Error() + "; demo, exec and verify need none"}
	}
	return Finding{"model key", OK, fmt.Sprintf("%s at %s, with %s; not tried", p.Name, p.Upstream, p.CredentialName)}
}
