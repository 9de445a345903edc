package project

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
)

const (
	maxImportDepth = 5
	maxImports     = 100
)

var (
	code     = lazy("(?ms)^[ \t]*```.*?(^[ \t]*```|\\z)|^[ \t]*~~~.*?(^[ \t]*~~~|\\z)|``[^\n]+?``|`[^`\n]+`|<!--.*?-->")
	mention  = lazy(`(?:^|\s)@((?:\\ |[^\s#])+)`)
	pathLike = lazy(`^(~|\.{0,2})/|\.md$`)
)

// lazy keeps the cost of a pattern from every start that does not use it.
func lazy(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// Imports returns the files that agent.instructions names with "@path", each
// once. It gives only names: their text is to be read inside the sandbox.
func Imports(p *policy.Policy, dir string) (names []string, notes []Note) {
	if len(p.Agent.Instructions) == 0 {
		return nil, nil
	}
	im := importer{workdir: openWorkdir(dir, p.Permissions.Deny), seen: map[string]bool{}, room: maxText}
	for _, name := range p.Agent.Instructions {
		resolved, _, _ := im.resolve(name)
		im.seen[resolved] = true
	}
	for i, name := range p.Agent.Instructions {
		im.key = yamlfile.Index("agent.instructions", i)
		if text, err := im.readText(name, maxText); err == nil {
			im.follow(name, text, 1)
		}
	}
	return im.names, im.notes
}

type importer struct {
	workdir
	key   string
	seen  map[string]bool
	room  int
	names []string
	notes []Note
}

func (im *importer) follow(from, text string, depth int) {
	from, _, _ = im.resolve(from) // it has just been read
	for _, match := range mention().FindAllStringSubmatch(code().ReplaceAllString(text, "`"), -1) {
		written := strings.TrimRight(strings.ReplaceAll(match[1], `\ `, " "), ".,;:!?)")
		err := im.add(path.Dir(from), written, depth)
		// Prose has @ before people, packages and tags too.
		prose := (errors.Is(err, errMissing) || errors.Is(err, errNoFile)) && !pathLike().MatchString(written)
		if err != nil && !prose && len(im.notes) < maxImports {
			im.notes = append(im.notes, Note{im.key, fmt.Sprintf("@%.200s in %s (it %v)", written, from, err)})
		}
	}
}

func (im *importer) add(dir, written string, depth int) error {
	if path.IsAbs(written) || strings.HasPrefix(written, "~/") {
		return errOutside
	}
	name, info, err := im.resolve(path.Join(dir, written))
	switch {
	case err != nil || im.seen[name]:
		return err
	case info.IsDir():
		return errNoFile
	case depth > maxImportDepth:
		return fmt.Errorf("is more than %d imports deep", maxImportDepth)
	}
	im.seen[name] = true
	if len(im.names) >= maxImports || info.Size() > int64(im.room) {
		return fmt.Errorf("goes past the limit of %d imports and 1 MiB", maxImports)
	}
	text, err := im.readText(name, maxText)
	if err != nil {
		return err
	}
	im.room -= len(text)
	im.names = append(im.names, name)
	im.follow(name, text, depth+1)
	return nil
}
