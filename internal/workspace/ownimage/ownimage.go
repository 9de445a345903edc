// Package ownimage reads a project's Dockerfile or dev container, and says what
// Docker is to build from which files. It runs nothing.
package ownimage

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
)

const maxFileSize = units.MiB

// An Image is what a policy's "dockerfile:" or "devcontainer:" comes to.
type Image struct {
	// Name is the policy's, and Ref the engine's. For a build, Ref changes whenever an input does.
	Name, Ref string
	// Build is nil if a dev container names a finished image.
	Build *images.Build
	// Env goes on top of the image's variables.
	Env []string
	// Files are the absolute paths of the Dockerfile and the devcontainer.json.
	Files []string
	// Warnings say what was ignored.
	Warnings []string

	inputs *inputs
}

// recipe is what both kinds of file say of a build.
type recipe struct {
	// contexts are the directories that may be meant, the likeliest first.
	contexts           []string
	dockerfile, target string
	args               map[string]string
}

// project is the workdir.
type project struct {
	// given is absolute, and dir free of links too.
	given, dir string
	// hidden returns the paths, from the top, that the sandbox may not read.
	hidden func() (map[string]bool, error)
}

// Read returns nil for a name of another kind. Its error is a *policy.Error.
func Read(name, workdir string, hidden func() (map[string]bool, error)) (*Image, error) {
	kind, path, _ := strings.Cut(name, ":")
	if kind != "dockerfile" && kind != "devcontainer" {
		return nil, nil
	}
	image := &Image{Name: name}
	if err := image.read(kind, path, project{given: workdir, hidden: hidden}); err != nil {
		return nil, &policy.Error{Message: fmt.Sprintf("image %s: %v", name, err)}
	}
	return image, nil
}

func (i *Image) read(kind, path string, p project) (err error) {
	if p.given, err = filepath.Abs(p.given); err != nil {
		return err
	}
	if p.dir, err = filepath.EvalSymlinks(p.given); err != nil {
		return err
	}
	if path, err = filepath.Abs(path); err != nil {
		return err
	}
	i.Files = append(i.Files, path)
	// The user may name a file elsewhere, but the project may not, by a link.
	if _, err := filepath.EvalSymlinks(path); err == nil && (isIn(path, p.given) || isIn(path, p.dir)) {
		if path, err = p.inside(path); err != nil {
			return err
		}
	}
	if kind == "devcontainer" {
		return i.readDevcontainer(path, p)
	}
	r := recipe{dockerfile: path, contexts: []string{p.dir}}
	if isIn(path, p.dir) {
		r.contexts = []string{filepath.Dir(path), p.dir}
	}
	return i.plan(r, p)
}

func (i *Image) plan(r recipe, p project) error {
	dockerfile, err := readText(r.dockerfile)
	if err != nil {
		return err
	}
	sources := sourcesOf(dockerfile)
	context := r.contexts[max(0, slices.IndexFunc(r.contexts, func(dir string) bool { return holdsAll(dir, sources) }))]
	if i.inputs, err = findInputs(context, sources, r.dockerfile, p); err != nil {
		return err
	}

	flags := []string{"--file=" + dockerfileName}
	if r.target != "" {
		flags = append(flags, "--target="+r.target)
	}
	for _, name := range slices.Sorted(maps.Keys(r.args)) {
		// Without the "=", docker would take the host's variable.
		flags = append(flags, "--build-arg="+name+"="+r.args[name])
	}
	digest, write, err := i.inputs.archive(dockerfile, flags)
	if err != nil {
		return err
	}
	i.Ref = images.BuildRepository + ":" + digest
	i.Build = &images.Build{Name: i.Name, Tag: i.Ref, Flags: flags, Context: write}
	return nil
}

// Inputs returns those of the paths, from the top of the workdir, that the next build would get.
func (i *Image) Inputs(paths []string) []string {
	if i.inputs == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !i.inputs.takes(path) })
}

// inside returns a path without links, which must lie in the workdir.
func (p project) inside(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	if !isIn(resolved, p.dir) {
		return "", fmt.Errorf("%q leads out of the workdir: a build gets nothing else, so name a workdir that holds it with -C", path)
	}
	return resolved, nil
}

func isIn(path, dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }

// readText takes a file as editors save it.
func readText(path string) (string, error) {
	data, problem := yamlfile.ReadFile(path, maxFileSize)
	if problem != nil {
		return "", fmt.Errorf("%s: %s", path, problem.Message)
	}
	content, problem := yamlfile.Text(data, maxFileSize)
	if problem != nil {
		return "", fmt.Errorf("%s: %s", path, problem.Message)
	}
	return strings.ReplaceAll(string(content), "\r\n", "\n"), nil
}
