package guard

import (
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// Findings are what a scan after the run shows.
type Findings struct {
	// Breaches are the protected paths that the sandbox made.
	Breaches []Hold
	// Repositories are the git directories, and entries named .git, that no mount held.
	Repositories []Repository
	// Special holds the new sockets and pipes.
	Special []string
	// Unscanned holds the new directories that could not be listed.
	Unscanned []string
}

// A Repository is a directory that git would take for its own, or an entry named .git.
type Repository struct {
	Path     string
	Old, New *tree.Node
	// Foreign says that it lies in an ignored directory or among packages.
	Foreign bool
}

// Check compares a scan after the run with the plan.
func (p *Plan) Check(after *tree.Tree) Findings {
	var found Findings
	top := p.top(true)
	if after.Root.IsGitDir() {
		found.Repositories = append(found.Repositories, Repository{Path: ".", Old: top.old, New: after.Root})
	}
	found.visit(&top, after.Root)
	return found
}

func (f *Findings) visit(at *position, dir *tree.Node) {
	for _, n := range dir.Children {
		rule := at.match(n.Name, n.IsDir() || n.IsLink())
		if rule == nil && n.IsRegular() && !tree.IsGit(n.Name) {
			continue
		}
		path := tree.Join(at.path, n.Name)
		old := at.old.Child(n.Name)
		var inside position
		switch {
		case at.plan.held[path] != nil, n.IsLink() && old.IsLink() && n.Link == old.Link:
			continue
		case n.IsDir():
			inside, rule = at.enter(n.Name, rule)
		case n.IsLink() && rule == nil:
			rule = at.through(n.Name)
		}
		f.judge(at, &inside, Hold{path, n, rule}, old)
	}
}

func (f *Findings) judge(at, inside *position, entry Hold, old *tree.Node) {
	switch n := entry.Node; {
	case tree.IsGit(n.Name) && old != nil && !old.IsLink(): // it was under a mount
	case entry.Rule != nil:
		f.Breaches = append(f.Breaches, entry)
	case tree.IsGit(n.Name):
		f.Repositories = append(f.Repositories, Repository{Path: entry.Path, New: n, Foreign: at.foreign})
	case n.Closed:
		f.Unscanned = append(f.Unscanned, entry.Path)
	case n.IsDir():
		if n.IsGitDir() && !inside.lifted {
			f.Repositories = append(f.Repositories, Repository{entry.Path, old, n, inside.foreign})
		}
		f.visit(inside, n)
	case n.Special() != "":
		f.Special = append(f.Special, entry.Path)
	}
}

// Judge is a git.Judge for changes to the tree that the plan was made for.
func (p *Plan) Judge(changes []git.Difference) map[string]string {
	forbidden := map[string]string{}
	top := p.top(true)
	for _, change := range changes {
		if rule := top.covers(change); rule != nil {
			forbidden[change.Path] = rule.Name
		}
	}
	for _, path := range p.completingGitDirs(changes) {
		forbidden[path] = gitRule.Name
	}
	return forbidden
}

func (at position) covers(change git.Difference) *Rule {
	names := strings.Split(change.Path, "/")
	for i, name := range names {
		last := i == len(names)-1
		link := change.Mode == git.ModeLink
		path := tree.Join(at.path, name)
		rule := at.match(name, !last || link)
		switch {
		case tree.IsGit(name):
			return gitRule
		case at.plan.held[path] != nil:
			return at.plan.held[path]
		case at.plan.Links[path] != nil:
			return at.plan.Links[path]
		case last && link && rule == nil:
			return at.through(name)
		case last:
			return rule
		}
		if at, rule = at.enter(name, rule); rule != nil {
			return rule
		}
		if at.old.IsGitDir() && !at.lifted {
			return gitRule
		}
	}
	return nil
}

// completingGitDirs returns the paths that together make a directory into a git directory.
func (p *Plan) completingGitDirs(changes []git.Difference) []string {
	marks := map[string]tree.GitMarks{}
	paths := map[string][]string{}
	for _, change := range changes {
		dir := "."
		names := strings.Split(change.Path, "/")
		for i, name := range names {
			if mark := tree.GitMark(name, i < len(names)-1); mark != 0 && change.Mode != git.ModeNone {
				marks[dir] |= mark
				paths[dir] = append(paths[dir], change.Path)
			}
			dir = tree.Join(dir, name)
		}
	}
	var completing []string
	for dir, mark := range marks {
		old := p.before.Root.Find(dir)
		for _, n := range old.Entries() {
			mark |= tree.GitMark(n.Name, n.IsDir())
		}
		if mark.Complete() && !old.IsGitDir() {
			completing = append(completing, paths[dir]...)
		}
	}
	return completing
}
