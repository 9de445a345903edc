package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal"
	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/claude/rehearsal"
	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/verify"
)

// findBinary returns the path of the CLI, and whether our tests cover it.
func findBinary(ctx context.Context, config Config) (path string, tested bool, err error) {
	if config.Binary == "" {
		wanted := cmp.Or(config.Options.Policy.Agent.Version, images.AgentVersion)
		// An engine that does not answer is reported by the start.
		host, _ := config.Engine.Host(ctx)
		path, err = images.AgentFor(ctx, wanted, cmp.Or(host.Arch, runtime.GOARCH), config.Options.Progress)
		return path, slices.Contains(claude.Tested, wanted), err
	}
	if path, err = filepath.Abs(config.Binary); err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", false, fmt.Errorf("--agent-binary: %w", err)
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return "", false, fmt.Errorf("--agent-binary: %s is not an executable file", path)
	}
	return path, false, nil
}

// trustedBinary returns the path of a CLI that is known to heed our hooks.
func trustedBinary(ctx context.Context, config Config) (string, error) {
	path, tested, err := findBinary(ctx, config)
	if err != nil || tested || config.Rehearsed {
		return path, err
	}
	verdict, err := verdictPath(path)
	if err != nil {
		return "", err
	}
	if hasPassed(verdict) {
		return path, nil
	}
	// Of the tasks of a batch, one rehearses and the others wait for its verdict.
	lock, err := disk.WaitLock(ctx, verdict+".lock", nil)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if hasPassed(verdict) {
		return path, nil
	}

	if progress := config.Options.Progress; progress != nil {
		progress("this CLI is not one that we have tested: rehearsing it with a scripted model (first use only)")
	}
	config.Binary = path
	report := verify.Report{Version: 1, Time: time.Now().UTC()}
	report.Add(rehearsal.Mechanisms(ctx, config.Options.Policy, rehearsalRunner(config))...)
	if report.Verdict != verify.Pass {
		failed := report.Failures()[0]
		return "", errors.Join(ctx.Err(), fmt.Errorf("the CLI %s failed its rehearsal at %s: expected %s, but %s\n"+
			"use version %s, or see all of it with `sandboxrun verify --agent`",
			path, failed.ID, failed.Expected, failed.Observed, images.AgentVersion))
	}
	// A failure is not kept, since its cause may lie in the image or the machine.
	data, err := json.Marshal(report)
	if err != nil {
		return "", err
	}
	return path, renameio.WriteFile(verdict, data, 0o600)
}

// verdictPath names the verdict by our version and the file's identity. Its
// ctime changes with any write and cannot be set back, and unlike a hash of
// several hundred megabytes it costs nothing.
func verdictPath(binary string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(binary, &stat); err != nil {
		return "", fmt.Errorf("%s: %w", binary, err)
	}
	dir, err := disk.CacheDir("rehearsals")
	key := sha256.Sum256(fmt.Appendln(nil, internal.Version(), binary, stat.Ino, stat.Size, stat.Ctim.Nano()))
	return filepath.Join(dir, fmt.Sprintf("%x.json", key[:16])), err
}

func hasPassed(path string) bool {
	var report verify.Report
	data, err := os.ReadFile(path)
	return err == nil && json.Unmarshal(data, &report) == nil && report.Verdict == verify.Pass
}
