package guard

import (
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// A Plan says how the rules apply to one tree.
type Plan struct {
	// Holds are the paths that need a mount, parents first.
	Holds []Hold
	// Links maps the symbolic links that lead to something protected to the
	// rule. Nothing can be mounted on a link, so each is checked after the run.
	Links map[string]*Rule
	// Special holds the sockets, devices and pipes that are not hidden.
	Special []string
	// overruled maps each exception that names something in a protected directory to that directory's rule.
	overruled map[*Rule]*Rule

	spec   Spec
	set    *ruleSet
	before *tree.Tree
	held   map[string]*Rule
	grafts map[string][]cursors
	// followed holds the links that were followed, each for a list of rules.
	followed map[followed]bool
	grew     bool
}

type followed struct {
	path string
	list int
}

// A Hold is a protected path, with all that lies below it.
type Hold struct {
	Path string
	Node *tree.Node
	Rule *Rule
}

// NewPlan applies the rules to the scan before a run.
func NewPlan(spec Spec, before *tree.Tree) (*Plan, error) {
	set, err := compile(spec)
	if err != nil {
		return nil, err
	}
	p := &Plan{
		spec: spec, set: set, before: before,
		Links: map[string]*Rule{}, grafts: map[string][]cursors{}, followed: map[followed]bool{},
		overruled: map[*Rule]*Rule{},
	}
	// Each pass finds other names of protected files, which the next protects.
	const maxPasses = 10
	for range maxPasses {
		p.Holds = nil
		p.Special = nil
		p.held = map[string]*Rule{}
		p.grew = false
		top := p.top(false)
		p.visit(&top, nil)
		if !p.grew {
			return p, nil
		}
	}
	return nil, errors.New("protected paths lead through too long a chain of symbolic links: replace some by what they name")
}

// visit plans the entries of a directory, which cover protects unless it is nil.
func (p *Plan) visit(at *position, cover *Rule) {
	for _, n := range at.old.Children {
		rule := p.ruleFor(at, n)
		if rule == nil && cover == nil && n.IsRegular() {
			continue
		}
		p.noteException(at, n, cover)
		path := tree.Join(at.path, n.Name)
		var inside position
		if n.IsDir() {
			inside, rule = at.enter(n.Name, rule)
		}
		if !stronger(rule, cover) {
			rule = cover
		} else if !n.IsLink() {
			p.Holds = append(p.Holds, Hold{path, n, rule})
			p.held[path] = rule
		}
		switch {
		case n.IsDir():
			p.visit(&inside, rule)
		case n.IsLink():
			p.visitLink(at, path, n, rule, cover)
		case n.Special() != "" && (rule == nil || !rule.Hide):
			p.Special = append(p.Special, path)
		case n.Links > 1 && stronger(rule, p.set.inodes[n.Inode]):
			p.set.inodes[n.Inode] = rule
			p.grew = true
		}
	}
}

func stronger(rule, than *Rule) bool { return rule != nil && (than == nil || rule.Hide && !than.Hide) }

func (p *Plan) ruleFor(at *position, n *tree.Node) *Rule {
	rule := at.match(n.Name, n.IsDir() || n.IsLink())
	var other *Rule
	switch {
	case n.IsRegular() && n.Links > 1 && p.set.inodes[n.Inode] != nil:
		other = p.set.inodes[n.Inode]
	case n.IsRegular() && n.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 && n.Mode&0o111 != 0:
		other = setuidRule // a write through mmap(2) would leave the bit set
	case tree.IsGit(n.Name):
		if n.IsLink() {
			other = gitSecret
		}
	case n.Closed:
		other = closedRule
	case at.foreign || at.isLifted(n.Name, n.IsDir()):
	case n.IsGitDir():
		other = gitRule
	case n.Name == "config" && !n.Tracked && at.old.IsGitDir():
		other = gitSecret
	}
	if stronger(other, rule) {
		return other
	}
	return rule
}

func (p *Plan) visitLink(at *position, path string, n *tree.Node, rule, cover *Rule) {
	if rule != nil {
		if cover == nil {
			p.Links[path] = rule
		}
		// Package managers link back to the project's own directories.
		if rule != cover || !at.foreign {
			p.protectTarget(path, rule)
		}
	}
	through := at.through(n.Name)
	if through != nil && cover == nil && p.Links[path] == nil {
		p.Links[path] = through
	}
	var onward cursors
	pending := false
	for list, cursor := range at.cursors {
		onward[list] = cursor.Enter(n.Name).Anchored()
		_, ok := onward[list].Pending()
		pending = pending || ok
	}
	if key := (followed{path, lists}); pending && !p.followed[key] {
		p.followed[key] = true
		if target, ok := p.resolve(path, through); ok && !p.before.Root.Find(target).IsRegular() {
			p.grafts[target] = append(p.grafts[target], onward)
			p.grew = true
		}
	}
}

// protectTarget extends a rule to what a link names, whether or not that exists.
func (p *Plan) protectTarget(link string, rule *Rule) {
	key := followed{link, rule.list()}
	if p.followed[key] {
		return
	}
	p.followed[key] = true
	target, ok := p.resolve(link, rule)
	// A link to one of its own ancestors would make that whole tree protected.
	if !ok || target == "." || strings.HasPrefix(link, target+"/") {
		return
	}
	alias := *rule
	alias.Existing = false
	p.set.add(pathrule.Exact(target), &alias)
	p.grew = true
}

// resolve follows a link within the scan. It fails where the link leads out of
// the workdir. Further links on the way come under rule, unless that is nil.
func (p *Plan) resolve(link string, rule *Rule) (string, bool) {
	target, links, ok := Resolve(p.before, p.spec.Workdir, path.Join(p.spec.Workdir, link))
	for _, name := range links {
		if rule != nil && name != link && p.Links[name] == nil {
			p.Links[name] = rule
		}
	}
	return target, ok
}

// Resolve returns the entry of a scan that an absolute path leads to, whether or not
// it exists, and the links on the way. It fails where the path leads out of the workdir.
func Resolve(t *tree.Tree, workdir, absolute string) (target string, links []string, ok bool) {
	const maxHops = 40 // as in the kernel
	at := "/"
	for todo := strings.Split(absolute, "/"); len(todo) > 0; {
		next := path.Join(at, todo[0])
		todo = todo[1:]
		name, inside := Relative(workdir, next)
		n := t.Root.Find(name)
		if !inside || !n.IsLink() {
			at = next
			continue
		}
		if len(links) == maxHops {
			return "", links, false
		}
		links = append(links, name)
		if path.IsAbs(n.Link) {
			at = "/"
		}
		todo = slices.Concat(strings.Split(n.Link, "/"), todo)
	}
	target, ok = Relative(workdir, at)
	return target, links, ok
}

// Relative is Within for both the host's and the sandbox's name of the workdir.
func Relative(workdir, absolute string) (string, bool) {
	if name, ok := Within(workdir, absolute); ok {
		return name, true
	}
	return Within(pathrule.Workdir, absolute)
}

// Within returns a clean path relative to dir, if it lies there. It is "." for dir itself.
func Within(dir, name string) (string, bool) {
	if name == dir {
		return ".", true
	}
	return strings.CutPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// Whole returns a rule such as Edit(**), which covers whatever name there may be, or nil.
func (p *Plan) Whole() *Rule {
	top := p.top(true)
	for _, pattern := range p.set.patterns[userEdit] {
		if pattern.Negated() {
			return nil
		}
	}
	// Only a bare wildcard matches two names that no file can have, and that have nothing in common.
	if rule := top.match("/", false); rule != nil && rule == top.match("\x00\x00", false) {
		return rule
	}
	return nil
}

// Held returns the paths of the holds, or of only those that hide.
func (p *Plan) Held(hiddenOnly bool) map[string]bool {
	paths := map[string]bool{}
	for _, hold := range p.Holds {
		if hold.Rule.Hide || !hiddenOnly {
			paths[hold.Path] = true
		}
	}
	return paths
}
