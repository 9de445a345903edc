package images

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// PackagesPrefix is where a sandbox has its packages.
const PackagesPrefix = "/conda-forge"

const (
	packagesKind  = "packages"  // one entry for each solved list
	downloadsKind = "downloads" // micromamba's own cache
	layerFile     = "layer.json"
)

// A Package is one of conda-forge's, exactly.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Build   string `json:"build"`
	SHA256  string `json:"sha256"`
}

// Packages are installed in the cache, and safe from Prune until they are closed.
type Packages struct {
	// ID changes whenever List does.
	ID string `json:"-"`
	// Dir holds only [PackagesPrefix], to be laid over an image. Do not write to it.
	Dir string `json:"-"`
	// List has what was asked for and all that it needs, by name.
	List []Package `json:"packages"`
	// Env holds the variables that the packages declare.
	Env []string `json:"env"`
	// Scripts set further variables. They are paths in a sandbox, and must run nowhere else.
	Scripts []string `json:"scripts"`

	entry entry
	use   *disk.Lock
}

// Close lets Prune remove the packages.
func (p *Packages) Close() error { return p.use.Close() }

// OpenPackages returns conda-forge's packages for Linux on arch, which is spelled as
// GOARCH. specs are a valid policy's. Specs that were solved once are not solved
// again, and need no network. If they have no solution, the error is a *policy.Error.
func OpenPackages(ctx context.Context, specs []string, arch string, progress func(string)) (*Packages, error) {
	specs = slices.Compact(slices.Sorted(slices.Values(specs)))
	name := strings.Join(specs, " ")
	request := source{name: name, key: fmt.Sprintln(packagesKind, arch, imageGlibc(), name)}
	if packages, err := request.cachedPackages(ctx); err == nil {
		return packages, nil
	}

	say := reporter(progress)
	downloads, err := newEntry(downloadsKind, channel, "")
	if err != nil {
		return nil, err
	}
	waiting := func() { say.printf("waiting for another run that is installing packages") }
	lock, err := disk.WaitLock(ctx, downloads.makeLock(), waiting)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if packages, err := request.cachedPackages(ctx); err == nil {
		return packages, nil
	}
	downloads.markUsed()
	mamba, err := newMicromamba(ctx, downloads, arch, say)
	if err != nil {
		return nil, err
	}
	say.printf("resolving packages from %s (first use only): %s", channel, name)
	solved, err := mamba.solve(ctx, specs)
	if err != nil {
		return nil, err
	}
	digest := v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, arch, solved.list)))}
	record := nameRecord{Version: 1, Name: name, Digest: digest}
	packages, err := record.openPackages(ctx, say, func(dir string) error { return makeLayer(ctx, mamba, solved, dir) })
	if err != nil {
		return nil, err
	}
	if err := request.remember(record); err != nil {
		return nil, errors.Join(err, packages.Close())
	}
	return packages, nil
}

func (s source) cachedPackages(ctx context.Context) (*Packages, error) {
	record, err := s.record()
	if err != nil {
		return nil, err
	}
	return record.openPackages(ctx, nil, func(string) error { return errNotCached })
}

// openPackages marks the record's layer as in use, and has fill make it if it is missing.
func (r nameRecord) openPackages(ctx context.Context, say reporter, fill func(dir string) error) (*Packages, error) {
	e, err := newEntry(packagesKind, r.Digest.Hex, "the packages")
	if err != nil {
		return nil, err
	}
	p := &Packages{ID: r.Digest.Hex, Dir: e.path(rootfsDir), entry: e}
	if p.use, err = disk.ShareLock(ctx, e.useLock()); err != nil {
		return nil, err
	}
	path, err := e.ensure(ctx, layerFile, say, fill)
	if err == nil {
		err = readJSON(path, p)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Activated returns the variables that Scripts set on an image. run finds them out, the first time only.
func (p *Packages) Activated(ctx context.Context, image string, run func() ([]string, error)) (env []string, err error) {
	const file = "env.json"
	e := entry{dir: p.entry.path(fmt.Sprintf("activated-%.16x", sha256.Sum256([]byte(image)))), title: "the packages' variables"}
	path, err := e.ensure(ctx, file, nil, func(dir string) error {
		env, err := run()
		if err != nil {
			return err
		}
		return writeJSON(filepath.Join(dir, file), env)
	})
	if err == nil {
		err = readJSON(path, &env)
	}
	return env, err
}

func makeLayer(ctx context.Context, mamba *micromamba, solved solution, dir string) error {
	prefix := filepath.Join(dir, rootfsDir, PackagesPrefix)
	if err := mamba.install(ctx, solved, prefix); err != nil {
		return err
	}
	root, err := os.OpenRoot(prefix)
	if err != nil {
		return err
	}
	defer root.Close()
	// These records name the user's mirror, perhaps with its login.
	if err := root.RemoveAll("conda-meta"); err != nil {
		return err
	}
	if err := makeReadable(prefix); err != nil {
		return err
	}
	layer := Packages{List: solved.list}
	if layer.Env, err = declaredVariables(root.FS()); err != nil {
		return err
	}
	scripts, _ := fs.Glob(root.FS(), "etc/conda/activate.d/*.sh")
	for _, script := range scripts {
		layer.Scripts = append(layer.Scripts, PackagesPrefix+"/"+script)
	}
	skipped, _ := fs.Glob(root.FS(), "bin/.*-post-link.sh")
	for _, script := range skipped {
		name := strings.TrimSuffix(strings.TrimPrefix(script, "bin/."), "-post-link.sh")
		mamba.say.printf("warning: the install script of %q was not run, since nothing of a package runs on the host", name)
	}
	return writeJSON(filepath.Join(dir, layerFile), layer)
}

// makeReadable opens a tree to any user, whatever our umask, and drops setuid bits.
func makeReadable(dir string) error {
	return filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.Mode().Type() == fs.ModeSymlink {
			return err
		}
		if info.IsDir() || info.Mode()&0o100 != 0 {
			return os.Chmod(path, 0o755)
		}
		return os.Chmod(path, 0o644)
	})
}

// toolDefaults make toolchains work as their usual builds do, and with no network.
func toolDefaults(prefix fs.FS) map[string]string {
	has := func(pattern string) bool {
		found, _ := fs.Glob(prefix, pattern)
		return len(found) > 0
	}
	compiles := has("bin/*-conda-linux-gnu-cc")
	values := map[string]string{}
	if has("bin/go") && !compiles {
		values["CGO_ENABLED"] = "0" // This Go would insist on conda-forge's compiler.
	}
	if has("include/node/node.h") && compiles {
		// node-gyp would download these headers. The second name is the newer one.
		values["npm_config_nodedir"] = PackagesPrefix
		values["npm_package_config_node_gyp_nodedir"] = PackagesPrefix
	}
	return values
}

func declaredVariables(prefix fs.FS) (env []string, err error) {
	values := toolDefaults(prefix)
	files, _ := fs.Glob(prefix, "etc/conda/env_vars.d/*.json")
	for _, file := range files {
		data, err := fs.ReadFile(prefix, file)
		if err == nil {
			err = json.Unmarshal(data, &values)
		}
		if err != nil {
			return nil, fmt.Errorf("the variables in %q: %w", file, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		env = append(env, name+"="+values[name])
	}
	return env, nil
}
