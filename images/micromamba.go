package images

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
)

const (
	channel = "conda-forge"

	micromambaKind     = "micromamba"
	micromambaVersion  = "2.9.0-0"
	micromambaReleases = "https://github.com/mamba-org/micromamba-releases/releases/download/"
	progressEvery      = 10 * time.Second
	maxMicromambaSize  = 100 * units.MiB
)

// platforms has conda's name for each system, and the SHA-256 of the pinned micromamba for it.
var platforms = map[string]struct{ name, cpu, micromamba string }{
	"linux/amd64":  {"linux-64", "x86_64", "366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3"},
	"linux/arm64":  {"linux-aarch64", "aarch64", "9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7"},
	"darwin/arm64": {"osx-arm64", "arm64", "ec2a072f028e1a7cf20f3e2e74d5a8127cf5a5f27636375b5359811565f4e5be"},
}

// imageGlibc is the oldest glibc that the packages must run on. The host's says nothing of an image's.
func imageGlibc() string { return cmp.Or(os.Getenv("CONDA_OVERRIDE_GLIBC"), "2.28") }

// micromamba solves and unpacks packages, with the user's own mirror, proxy and login.
type micromamba struct {
	path, downloads, platform, cpu string
	say                            reporter
}

// newMicromamba's caller holds the lock of downloads.
func newMicromamba(ctx context.Context, downloads entry, arch string, say reporter) (*micromamba, error) {
	target, ok := platforms["linux/"+arch]
	if !ok {
		return nil, fmt.Errorf("there are packages for amd64 and arm64, but not for %s: use an image that has your tools", arch)
	}
	path, err := exec.LookPath("micromamba")
	if err != nil {
		host := platforms[runtime.GOOS+"/"+runtime.GOARCH]
		path, err = fetchMicromamba(ctx, micromambaReleases+micromambaVersion+"/micromamba-"+host.name, host.micromamba, say)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: install micromamba on PATH", err)
	}
	// micromamba would take its copy of one mirror's index for that of another.
	if err := errors.Join(os.RemoveAll(downloads.path("cache")), os.MkdirAll(downloads.dir, 0o700)); err != nil {
		return nil, err
	}
	return &micromamba{path: path, downloads: downloads.dir, platform: target.name, cpu: target.cpu, say: say}, nil
}

func fetchMicromamba(ctx context.Context, url, want string, say reporter) (string, error) {
	if want == "" {
		return "", errors.New("no micromamba is pinned for this system")
	}
	e, err := newEntry(micromambaKind, micromambaVersion+"-"+runtime.GOARCH, "micromamba")
	if err != nil {
		return "", err
	}
	return e.ensure(ctx, "micromamba", say, func(dir string) error {
		say.printf("fetching micromamba %s (first use only)", micromambaVersion)
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		answer, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		if answer.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answered %d", url, answer.StatusCode)
		}
		program, err := io.ReadAll(io.LimitReader(answer.Body, maxMicromambaSize))
		if err != nil {
			return err
		}
		if got := fmt.Sprintf("%x", sha256.Sum256(program)); got != want {
			return fmt.Errorf("the download has the SHA-256 %s, not the pinned %s", got, want)
		}
		return os.WriteFile(filepath.Join(dir, "micromamba"), program, 0o700)
	})
}

func (m *micromamba) create(ctx context.Context, prefix string, args ...string) *exec.Cmd {
	cmd := tool(ctx, m.path, "create", "--yes", "--prefix", prefix, "--platform", m.platform,
		"--override-channels", "--channel", channel, "--relocate-prefix", PackagesPrefix,
		// Either would run a package's code on the host.
		"--skip-run-link-scripts", "--no-pyc",
		// A link into the downloads would lead nowhere in a sandbox.
		"--no-allow-softlinks", "--no-always-softlink")
	cmd.Args = append(cmd.Args, args...)
	cmd.Dir = m.downloads
	cmd.Env = append(cmd.Environ(), "CONDA_PKGS_DIRS="+m.downloads,
		// The solver would else fit the packages to the host.
		"CONDA_OVERRIDE_GLIBC="+imageGlibc(), "CONDA_OVERRIDE_LINUX=4.18", "CONDA_OVERRIDE_CUDA=", "CONDA_OVERRIDE_ARCHSPEC="+m.cpu)
	return cmd
}

type solution struct {
	list []Package
	// download is the size of those that are not here yet.
	download int64
}

func (m *micromamba) solve(ctx context.Context, specs []string) (solution, error) {
	cmd := m.create(ctx, filepath.Join(m.downloads, "unused"), append([]string{"--dry-run", "--json"}, specs...)...)
	var output bytes.Buffer
	cmd.Stdout = &output
	runErr := runTool(ctx, cmd, func(string) {})
	var answer struct {
		Actions struct {
			Link  []Package
			Fetch []struct{ Size int64 }
		}
		Problems []string                          `json:"solver_problems"`
		Log      []struct{ Level, Message string } `json:"log_history"`
	}
	readErr := json.Unmarshal(output.Bytes(), &answer)
	var reasons []string
	for _, line := range answer.Log {
		if line.Level == "error" || line.Level == "critical" && len(reasons) == 0 {
			reasons = append(reasons, text.Block(line.Message))
		}
	}
	reason := strings.Join(reasons, "\n")
	switch {
	case ctx.Err() != nil:
		return solution{}, context.Cause(ctx)
	case len(answer.Problems) > 0:
		return solution{}, &policy.Error{Message: fmt.Sprintf(
			"packages: %s\ncheck the names and versions with `micromamba search -c %s NAME`",
			cmp.Or(reason, text.Line(strings.Join(answer.Problems, "; "))), channel)}
	case runErr != nil:
		return solution{}, fmt.Errorf("packages: %w%s\n%s", runErr, reason, mambaAdvice)
	case readErr != nil || len(answer.Actions.Link) == 0:
		return solution{}, fmt.Errorf("packages: micromamba gave no list of packages\n%s", mambaAdvice)
	}
	solved := solution{list: answer.Actions.Link}
	slices.SortFunc(solved.list, func(a, b Package) int { return strings.Compare(a.Name, b.Name) })
	for _, fetched := range answer.Actions.Fetch {
		solved.download += fetched.Size
	}
	return solved, nil
}

const mambaAdvice = "check that micromamba is " + micromambaVersion + " or later, and that `micromamba search -c " + channel +
	" zlib` works; a mirror or a proxy goes in ~/.condarc"

func (m *micromamba) install(ctx context.Context, solved solution, prefix string) error {
	m.say.printf("installing %d packages, %s to download", len(solved.list), units.HumanSize(float64(solved.download)))
	cmd := m.create(ctx, prefix, "--quiet")
	for _, p := range solved.list {
		cmd.Args = append(cmd.Args, p.Name+"=="+p.Version+"="+p.Build)
	}
	began := time.Now()
	done := make(chan error)
	go func() { done <- runTool(ctx, cmd, func(string) {}) }()
	for {
		select {
		case err := <-done:
			if err != nil {
				return fmt.Errorf("%w\n%s", err, mambaAdvice)
			}
			return nil
		case <-time.After(progressEvery):
			m.reportProgress(len(solved.list), prefix, began)
		}
	}
}

// reportProgress looks at the disk, since micromamba tells only a terminal how far it is.
func (m *micromamba) reportProgress(total int, prefix string, began time.Time) {
	elapsed := time.Since(began).Round(time.Second)
	if installed, _ := fs.Glob(os.DirFS(prefix), "conda-meta/*.json"); len(installed) > 0 {
		m.say.printf("installed %d of %d packages (%s)", len(installed), total, elapsed)
	} else {
		m.say.printf("still downloading and unpacking (%s)", elapsed)
	}
}
