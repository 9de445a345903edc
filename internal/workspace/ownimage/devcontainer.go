package ownimage

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

const buildFirst = "build the image first, as with `devcontainer build --image-name NAME` or `docker compose build`, " +
	"and give NAME as the image"

// devcontainer has the only keys that count.
type devcontainer struct {
	Image string
	Build struct {
		Dockerfile, Context, Target string
		Args                        map[string]string
	}
	ContainerEnv map[string]string
}

var (
	// imageName leaves out our own kinds of image, which name paths of the host.
	imageName = regexp.MustCompile(`^[A-Za-z0-9][\w.:/@-]*$`)
	ourKinds  = regexp.MustCompile(`^(rootfs|dockerfile|devcontainer):`)
	// withDefault matches a variable of the host that has a value for when it is not set.
	withDefault  = regexp.MustCompile(`\$\{(?:localEnv|env):[^:}]*:([^}]*)\}`)
	variableName = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
)

func (i *Image) readDevcontainer(path string, p project) error {
	d, ignored, err := parseDevcontainer(path)
	if err != nil {
		return err
	}
	if slices.Contains(ignored, "dockerComposeFile") && d.Image == "" && d.Build.Dockerfile == "" {
		return errors.New("dockerComposeFile is not supported: " + buildFirst)
	}
	if slices.Contains(ignored, "features") {
		i.Warnings = append(i.Warnings, "the dev container's features are not installed: name them under packages, or "+buildFirst)
	}
	ignored = append(ignored, fill(d.ContainerEnv, "containerEnv.")...)
	ignored = append(ignored, fill(d.Build.Args, "build.args.")...)
	if len(ignored) > 0 {
		i.Warnings = append(i.Warnings, "ignored in the dev container: "+text.Line(strings.Join(ignored, ", ")))
	}
	for _, name := range slices.Sorted(maps.Keys(d.ContainerEnv)) {
		i.Env = append(i.Env, name+"="+d.ContainerEnv[name])
	}

	if d.Build.Dockerfile == "" {
		i.Ref = withDefault.ReplaceAllString(d.Image, "$1")
		if !imageName.MatchString(i.Ref) || ourKinds.MatchString(i.Ref) {
			return fmt.Errorf("%.100q is no image: give image as NAME:TAG, or build.dockerfile", d.Image)
		}
		return nil
	}
	beside := func(name string) string {
		if name = strings.ReplaceAll(name, "${localWorkspaceFolder}", p.dir); filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(filepath.Dir(path), name)
	}
	i.Files = append(i.Files, beside(d.Build.Dockerfile))
	dockerfile, err := p.inside(beside(d.Build.Dockerfile))
	if err != nil {
		return fmt.Errorf("build.dockerfile: %w", err)
	}
	context, err := p.inside(beside(d.Build.Context))
	if err != nil {
		return fmt.Errorf("build.context: %w", err)
	}
	return i.plan(recipe{dockerfile: dockerfile, contexts: []string{context}, target: d.Build.Target, args: d.Build.Args}, p)
}

func parseDevcontainer(path string) (d devcontainer, ignored []string, err error) {
	content, err := readText(path)
	if err != nil {
		return d, nil, err
	}
	// A comment on the last line needs the line's end.
	data, err := hujson.Standardize([]byte(content + "\n"))
	var top map[string]json.RawMessage
	var nested struct{ Build map[string]json.RawMessage }
	if err == nil {
		err = errors.Join(json.Unmarshal(data, &top), json.Unmarshal(data, &nested))
	}
	if err == nil {
		err = json.Unmarshal(data, &d)
	}
	if err != nil {
		return d, nil, fmt.Errorf("it is no devcontainer.json: %s", text.Line(err.Error()))
	}
	ignored = otherKeys(top, "", "image", "build", "containerEnv", "name", "$schema")
	return d, append(ignored, otherKeys(nested.Build, "build.", "dockerfile", "context", "target", "args")...), nil
}

func otherKeys(object map[string]json.RawMessage, prefix string, known ...string) (others []string) {
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if !slices.ContainsFunc(known, func(name string) bool { return strings.EqualFold(name, key) }) {
			others = append(others, prefix+key)
		}
	}
	return others
}

// fill replaces what is known without the host's variables. It removes the entries that need more, and returns their keys.
func fill(values map[string]string, prefix string) (removed []string) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := strings.ReplaceAll(withDefault.ReplaceAllString(values[name], "$1"), "${containerWorkspaceFolder}", evidence.Workdir)
		values[name] = value
		if strings.Contains(value, "${") || strings.ContainsRune(value, 0) || !variableName.MatchString(name) {
			delete(values, name)
			removed = append(removed, prefix+name)
		}
	}
	return removed
}
