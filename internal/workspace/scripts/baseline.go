package scripts

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// A Baseline is the files behind a gate as they were before the run. It does not
// go by the patch, from which the sandbox could keep a file with a .gitignore.
type Baseline struct {
	dir  Workdir
	plan *guard.Plan
	// settings matches the names of the files that configure the gate's tools.
	settings pathrule.List
	roles    map[string]Role
	digests  map[string]string
}

// A Change is a file behind the gate that differs after the run.
type Change struct {
	Path string
	// Verb is "made", "changed" or "removed".
	Verb string
	Role Role
}

// Baseline reads the files that were found, and the settings of the tools that came up.
func (f *Found) Baseline(plan *guard.Plan) *Baseline {
	b := &Baseline{dir: f.dir, plan: plan, roles: maps.Clone(f.roles), digests: map[string]string{}}
	for _, tool := range tools {
		if !f.speaksOf(strings.Fields(tool.programs)) {
			continue
		}
		for file := range strings.FieldsSeq(tool.files) {
			if !strings.Contains(file, "/") {
				pattern, _ := pathrule.Parse(file) // a test parses each
				b.settings = append(b.settings, pattern)
				continue
			}
			for _, dir := range f.dirs {
				name, _ := guard.Relative(f.dir.Dir, path.Join(dir, file))
				b.roles[name] = defines
			}
		}
	}
	b.addSettings(f.dir.Tree)
	for name := range b.roles {
		b.digests[name] = f.dir.digest(name)
	}
	return b
}

func (b *Baseline) addSettings(t *tree.Tree) {
	if len(b.settings) > 0 {
		for _, name := range b.plan.ProjectFiles(t, b.settings) {
			b.roles[name] = defines
		}
	}
}

// Changes compares the files with those of a scan after the run.
func (b *Baseline) Changes(after *tree.Tree) []Change {
	b.addSettings(after)
	now := b.dir
	now.Tree = after
	hidden := b.plan.Held(true)
	var changes []Change
	for _, name := range slices.Sorted(maps.Keys(b.roles)) {
		_, old := b.dir.resolve(path.Join(b.dir.Dir, name))
		target, n := now.resolve(path.Join(now.Dir, name))
		change := Change{Path: name, Verb: "changed", Role: b.roles[name]}
		switch {
		case liesIn(hidden, name), tree.Untouched(old, n), now.digest(name) == b.digests[name]:
			continue
		case old == nil && inPackages(name): // it was installed
			continue
		case (old == nil || old.Ignored) && n.IsRegular() && change.Role != defines && now.isProgram(target): // it was built
			continue
		case old == nil:
			change.Verb = "made"
		case after.Root.Find(name) == nil:
			change.Verb = "removed"
		}
		changes = append(changes, change)
	}
	return changes
}

func liesIn(dirs map[string]bool, name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if dirs[name] {
			return true
		}
	}
	return false
}

func (d Workdir) isProgram(name string) bool {
	head := make([]byte, 4)
	file, err := d.open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = file.Read(head)
	return err == nil && string(head) == "\x7fELF"
}

// digest stands for what a path leads to, and is "" if that has no say in the gate.
func (d Workdir) digest(name string) string {
	target, links, inside := guard.Resolve(d.Tree, d.Dir, path.Join(d.Dir, name))
	if !inside { // as into /tmp, where the sandbox can write anything
		return "a link to " + d.Tree.Root.Find(links[len(links)-1]).Link
	}
	n := d.Tree.Root.Find(target)
	if !n.IsRegular() {
		return ""
	}
	content, err := d.content(target)
	if err != nil {
		return fmt.Sprint(n.Size, n.Mtime/1e9)
	}
	var members map[string]any
	if path.Base(name) == "package.json" && json.Unmarshal([]byte(strings.TrimPrefix(content, "\ufeff")), &members) == nil {
		maps.DeleteFunc(members, func(key string, _ any) bool { return !slices.Contains(packageKeys, key) })
		if len(members) == 0 {
			return ""
		}
		sorted, _ := json.Marshal(members) // it has just been decoded
		content = string(sorted)
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
}
