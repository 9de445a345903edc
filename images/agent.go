package images

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

// AgentVersion is the version of the Claude Code CLI that runs by default.
const AgentVersion = "2.1.328"

const (
	agentKind    = "agent"
	agentFile    = "claude"
	maxAgentSize = 2 << 30
)

// agentHashes are the SHA-512 sums of the npm packages, as dist.integrity has them.
var agentHashes = map[string]string{
	"2.1.328-x64":   "KuzL+dBHgDCFTHJxwW+xuBJdVKfBsesGx2BBcTOG9sYDGoAD7b1hUV8rsTS4xjoJsB2SmeGraGjBiFuhrYuC9w==",
	"2.1.328-arm64": "zeWsClzx/rli8q6RsngKisu5BnuZ41J7Htp0qgsdZomaJCINiksf+mewQ/gyaylKajBZCoE9Z8R+OkLMjIkJig==",
	"2.1.296-x64":   "+m01urgelnI+VJxPaKPEK0wixgq42uZ8PeCaUk5tX/8YoDBvSmC/REVQG2jQfJAr8dxunpjJ600FvLrcj1WWTw==",
	"2.1.296-arm64": "Q6Qh6qFmwuBG9rQFiDR6bY3XkFnwTN9AAPrnnDgBvr9sbg1Ql5wrf0lfoCDiV369EUHOzxI4i5OdHW9Vf2/oeA==",
}

// npm would also take a tag, a range, a path or a git address after the "@".
var exactVersion = regexp.MustCompile(`^\d{1,9}\.\d{1,9}\.\d{1,9}(-[0-9A-Za-z.-]{1,64})?$`)

// Agent returns the path of the Claude Code CLI for Linux with glibc on this
// machine's architecture. An empty version means AgentVersion.
//
// The first call fetches it with the user's npm, so that their mirror and login
// apply. Versions 2.1.328 and 2.1.296 must match a hash that is built in. Any
// other is checked only by npm, against the hash that its registry gives.
func Agent(ctx context.Context, version string, progress func(string)) (string, error) {
	return AgentFor(ctx, version, runtime.GOARCH, progress)
}

// AgentFor is [Agent] for an engine whose architecture, as GOARCH spells it, may not be this machine's.
func AgentFor(ctx context.Context, version, goarch string, progress func(string)) (string, error) {
	version = cmp.Or(version, AgentVersion)
	if !exactVersion.MatchString(version) {
		return "", fmt.Errorf("agent version %q is not exact: write one like %s", version, AgentVersion)
	}
	arch, ok := map[string]string{"amd64": "x64", "arm64": "arm64"}[goarch]
	if !ok {
		return "", fmt.Errorf("there is no Claude Code CLI for %s, only for amd64 and arm64", goarch)
	}
	name := version + "-" + arch
	e, err := newEntry(agentKind, name, "Claude Code "+version)
	if err != nil {
		return "", err
	}
	say := reporter(progress)
	return e.ensure(ctx, agentFile, say, func(dir string) error {
		say.printf("fetching Claude Code %s with npm (first use only)", version)
		pkg, err := npmPack(ctx, dir, "@anthropic-ai/claude-code-linux-"+arch+"@"+version)
		if err != nil {
			return err
		}
		defer os.Remove(pkg.Name())
		defer pkg.Close()
		if err := checkAgent(pkg, agentHashes[name], say); err != nil {
			return err
		}
		return extractAgent(pkg, filepath.Join(dir, agentFile))
	})
}

// untrustedCertificate matches Node's codes for a certificate whose authority it does not know.
var untrustedCertificate = regexp.MustCompile(`SELF_SIGNED_CERT|UNABLE_TO_GET_ISSUER_CERT|UNABLE_TO_VERIFY_LEAF_SIGNATURE`)

// npmPack downloads a package into dir without running any of it.
func npmPack(ctx context.Context, dir, spec string) (*os.File, error) {
	const otherwise = "or pass a CLI of your own with --agent-binary"
	if _, err := exec.LookPath("npm"); err != nil {
		return nil, errors.New("npm is not installed: install Node.js with npm, " + otherwise)
	}
	// With dir as the prefix, the .npmrc of a repository that we are run in is not read.
	cmd := tool(ctx, "npm", "pack", spec, "--prefix", dir, "--pack-destination", dir,
		"--ignore-scripts", "--dry-run=false", "--update-notifier=false", "--loglevel=error")
	cmd.Dir = dir
	err := runTool(ctx, cmd, func(string) {})
	if err != nil && untrustedCertificate.MatchString(err.Error()) {
		return nil, fmt.Errorf("%w\nset NODE_EXTRA_CA_CERTS to a PEM file with your company's certificate authority", err)
	}
	if err != nil {
		return nil, fmt.Errorf("%w\ncheck that `npm view %s` works, %s", err, spec, otherwise)
	}
	// npm names the file after the package.
	return os.Open(filepath.Join(dir, strings.NewReplacer("/", "-", "@", "-").Replace(spec[1:])+".tgz"))
}

func checkAgent(pkg io.ReadSeeker, want string, say reporter) error {
	hash := sha512.New()
	if _, err := io.Copy(hash, pkg); err != nil {
		return err
	}
	switch got := base64.StdEncoding.EncodeToString(hash.Sum(nil)); want {
	case got:
		say.printf("the package matches its pinned hash")
	case "":
		say.printf("no hash is pinned for this version: trusting the registry's sha512-%s", got)
	default:
		return fmt.Errorf("the package has the hash sha512-%s, not the pinned sha512-%s: "+
			"check the registry that `npm config get registry` names", got, want)
	}
	_, err := pkg.Seek(0, io.SeekStart)
	return err
}

func extractAgent(pkg io.Reader, to string) error {
	unzipped, err := gzip.NewReader(pkg)
	if err != nil {
		return fmt.Errorf("read the package: %w", err)
	}
	archive := tar.NewReader(unzipped)
	for {
		header, err := archive.Next()
		if err != nil {
			return fmt.Errorf("find the program in the package: %w", err)
		}
		if header.Name != "package/"+agentFile || header.Typeflag != tar.TypeReg {
			continue
		}
		if header.Size > maxAgentSize {
			return fmt.Errorf("the program in the package is over %d bytes", int64(maxAgentSize))
		}
		file, err := os.Create(to)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, archive)
		// The sandbox may run as another user, whatever our umask.
		return errors.Join(err, file.Chmod(0o755), file.Sync(), file.Close())
	}
}
