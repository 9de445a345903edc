package images

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed" // for the recipe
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

const (
	suite       = "bookworm"
	defaultKind = "default"
	defaultFile = "rootfs.tar"

	// mirrorVariable names a Debian mirror, as a URL or a line of sources.list.
	mirrorVariable = "SANDBOXRUN_DEBIAN_MIRROR"
)

var (
	//go:embed Dockerfile
	dockerfile string
	//go:embed packages.txt
	packages string

	recipeDigest = fmt.Sprintf("%.6x", sha256.Sum256([]byte(suite+dockerfile+packages)))
	baseArgument = regexp.MustCompile(`(?m)^ARG BASE=.*$`)
	// missingKey is how apt reports it, with gpgv and with sqv.
	missingKey = regexp.MustCompile(`NO_PUBKEY|Missing key [0-9A-F]+`)
)

// Default is the tag of the default image: Debian with bash, git, python3, curl,
// CA certificates and the usual shell tools. The tag changes with the recipe.
// No registry has it; BuildRootfs or BuildContext makes it.
var Default = "sandboxrun-default:" + recipeDigest

// ErrNoBuilder is wrapped by BuildRootfs's error when mmdebstrap cannot be used here.
var ErrNoBuilder = errors.New("the default image cannot be built without a registry")

// BuildRootfs returns the path of the default image's root filesystem, a tar.
// The first call builds it with mmdebstrap from Debian's archive, or from the
// mirror that SANDBOXRUN_DEBIAN_MIRROR names.
func BuildRootfs(ctx context.Context, progress func(string)) (string, error) {
	e, err := newEntry(defaultKind, recipeDigest+"-"+runtime.GOARCH, "the default image")
	if err != nil {
		return "", err
	}
	say := reporter(progress)
	return e.ensure(ctx, defaultFile, say, func(dir string) error {
		if err := findBuilder(); err != nil {
			return err
		}
		say.printf("building the default image with mmdebstrap (first use only, about a minute)")
		return bootstrap(ctx, dir, say)
	})
}

func findBuilder() error {
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return fmt.Errorf("%w: install mmdebstrap (apt-get install mmdebstrap), or name another image with --image", ErrNoBuilder)
	}
	if _, err := exec.LookPath("newuidmap"); err != nil && os.Geteuid() != 0 {
		return fmt.Errorf("%w: without root, mmdebstrap needs newuidmap (apt-get install uidmap)", ErrNoBuilder)
	}
	return nil
}

func bootstrap(ctx context.Context, dir string, say reporter) error {
	out, err := os.Create(filepath.Join(dir, defaultFile))
	if err != nil {
		return err
	}
	defer out.Close()

	cmd := tool(ctx, "mmdebstrap", "--variant=minbase", "--format=tar",
		"--include="+strings.Join(strings.Fields(packages), ","),
		"--dpkgopt=force-unsafe-io",
		"--dpkgopt=path-exclude=/usr/share/locale/*",
		"--dpkgopt=path-exclude=/usr/share/doc/*",
		"--dpkgopt=path-include=/usr/share/doc/*/copyright",
		// mmdebstrap copies these from the host, and they are no business of a sandbox.
		`--customize-hook=rm -f "$1/etc/resolv.conf" "$1/etc/hostname"`)
	if os.Geteuid() == 0 {
		// As root it would mount /dev and /proc in our own namespace, where they outlive a kill.
		cmd.Args = append(cmd.Args, "--skip=chroot/mount")
		cmd.Env = append(cmd.Environ(), "TMPDIR="+dir)
	}
	cmd.Args = append(cmd.Args, "--", suite, "-")
	if mirror := os.Getenv(mirrorVariable); mirror != "" {
		cmd.Args = append(cmd.Args, mirror)
	}
	cmd.Stdout = out

	lacksKey := false
	err = runTool(ctx, cmd, func(line string) {
		lacksKey = lacksKey || missingKey.MatchString(line)
		if step, ok := strings.CutPrefix(line, "I: "); ok && strings.HasSuffix(step, "...") {
			say.printf("default image: %s", strings.TrimSuffix(step, "..."))
		}
	})
	if err != nil && lacksKey {
		return fmt.Errorf("%w\n%w: apt lacks the keyring that Debian's archive is signed with, as on Ubuntu: "+
			"apt-get install debian-archive-keyring gpg", err, ErrNoBuilder)
	}
	if err != nil {
		return fmt.Errorf("%w\nif Debian's archive is out of reach, set http_proxy or %s; or name an image with --image",
			err, mirrorVariable)
	}
	return out.Sync()
}

// BuildContext returns a tar that holds the default image's Dockerfile and what
// it copies. The image is built over base, or over Debian's own if base is empty.
func BuildContext(base string) io.Reader {
	text := dockerfile
	if base != "" {
		text = baseArgument.ReplaceAllLiteralString(text, fmt.Sprintf("ARG BASE=%q", base))
	}
	var buffer bytes.Buffer
	out := tar.NewWriter(&buffer)
	for _, file := range []struct{ name, text string }{{"Dockerfile", text}, {"packages.txt", packages}} {
		// Neither write can fail: the header is valid and the buffer grows.
		_ = out.WriteHeader(&tar.Header{Name: file.name, Mode: 0o644, Size: int64(len(file.text))})
		_, _ = io.WriteString(out, file.text)
	}
	_ = out.Close()
	return &buffer
}
