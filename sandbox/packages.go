package sandbox

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
)

// Packages returns the policy's packages and all that they need, as they were solved.
func (v *Verified) Packages() []images.Package {
	if v.root.packages == nil {
		return nil
	}
	return slices.Clone(v.root.packages.List)
}

// addPackages installs the policy's packages unless they are cached, and finds their variables.
func (v *Verified) addPackages(ctx context.Context, engine Engine) error {
	specs := v.options.Policy.Packages
	if len(specs) == 0 {
		return nil
	}
	host, err := engine.Host(ctx)
	if err != nil {
		return err
	}
	packages, err := images.OpenPackages(ctx, specs, host.Arch, v.options.Progress)
	if err != nil {
		return err
	}
	v.root.packages = packages
	v.root.packagesEnv = append([]string{
		"PATH=" + images.PackagesPrefix + "/bin", "CONDA_PREFIX=" + images.PackagesPrefix,
		// Under any other name, Poetry and uv would try to install into the read-only prefix.
		"CONDA_DEFAULT_ENV=base",
	}, packages.Env...)
	if len(packages.Scripts) == 0 {
		return nil
	}
	activated, err := packages.Activated(ctx, v.root.image, func() ([]string, error) { return v.activate(ctx, engine) })
	v.root.packagesEnv = append(v.root.packagesEnv, activated...)
	return err
}

// activateScript prints the variables, an empty one, and the variables after its arguments have run.
const activateScript = `cat /proc/self/environ && printf '\0' || exit
for script; do . "$script" >&2; done
exec cat /proc/self/environ`

const maxActivated = 1 << 20

// activate runs the packages' scripts in a sandbox of their own, which has
// nothing of the user's, and returns the variables that they set.
func (v *Verified) activate(ctx context.Context, engine Engine) ([]string, error) {
	dir, remove, err := disk.TempDir()
	if err != nil {
		return nil, err
	}
	defer remove()
	empty := &Verified{root: v.root, options: Options{
		Policy:  &policy.Policy{Workdir: policy.Workdir{Copy: true}},
		Workdir: filepath.Join(dir, "work"), RunDir: filepath.Join(dir, "run"), Progress: v.options.Progress,
	}}
	if err := os.Mkdir(empty.options.Workdir, 0o700); err != nil {
		return nil, err
	}
	if err := empty.planNetwork(); err != nil {
		return nil, err
	}
	if err := empty.open(ctx, engine); err != nil {
		return nil, err
	}
	defer empty.close() // The next start sweeps what is left.

	const shell = `if command -v bash >/dev/null; then exec bash --norc -c "$0" bash "$@"; fi; eval "$0"`
	stdout := text.NewHead(maxActivated)
	stderr := text.NewHead(1000)
	args := append([]string{"/bin/sh", "-c", shell, activateScript}, v.root.packages.Scripts...)
	code, err := empty.Run(ctx, Command{Args: args, Stdout: stdout, Stderr: stderr})
	if err != nil {
		return nil, err
	}
	before, after, _ := strings.Cut(string(stdout.Bytes()), "\x00\x00")
	if code != 0 || !strings.HasSuffix(after, "\x00") {
		return nil, fmt.Errorf("their activation exited with code %d: %s\nuse an image with glibc, bash and cat",
			code, text.Line(stderr.String()))
	}
	return newVariables(strings.Split(before, "\x00"), strings.Split(after, "\x00")), nil
}

// newVariables returns what activation changed. Of PATH it keeps only the packages' directories.
func newVariables(before, after []string) (env []string) {
	for _, variable := range after {
		name, value, _ := strings.Cut(variable, "=")
		switch {
		case value == "" || slices.Contains(before, variable):
		case slices.Contains([]string{"_", "SHLVL", "PWD", "OLDPWD"}, name) || strings.HasPrefix(name, "CONDA_BACKUP_"):
		case name == "PATH":
			ours := slices.DeleteFunc(filepath.SplitList(value), func(dir string) bool { return !isIn(dir, images.PackagesPrefix) })
			env = append(env, "PATH="+strings.Join(ours, ":"))
		default:
			env = append(env, variable)
		}
	}
	return env
}

// withPackages adds to a PATH those of the packages' directories that it lacks.
// They come before the image's programs, and after the project's and HOME's.
func withPackages(path, packages string) string {
	dirs := filepath.SplitList(path)
	missing := slices.DeleteFunc(filepath.SplitList(packages), func(dir string) bool { return slices.Contains(dirs, dir) })
	at := slices.IndexFunc(dirs, func(dir string) bool { return filepath.IsAbs(dir) && !isIn(dir, Home) && !isIn(dir, Workdir) })
	if at < 0 {
		at = len(dirs)
	}
	return strings.Join(slices.Insert(dirs, at, missing...), ":")
}

func isIn(path, dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }
