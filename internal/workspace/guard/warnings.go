package guard

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

var inGit = regexp.MustCompile(`(?i)(?:^|/)\.git/+([^/*]+)`)

// Warnings tells of the rules that do less, or more, than their author will think.
func (p *Plan) Warnings() []string {
	var warnings []string
	for _, rule := range p.spec.Rules {
		// Hooks and settings need no mount: the host's are never in the sandbox.
		if part := inGit.FindStringSubmatch(rule.Pattern); part != nil && part[1] != "hooks" && part[1] != "config" {
			warnings = append(warnings, rule.Name+" does not bind processes, since a git directory is protected only as a whole: "+
				"use Edit(.git) or Read(.git)")
		}
	}
	for exception, rule := range p.overruled {
		warnings = append(warnings, fmt.Sprintf("%s lifts nothing in a directory that %s covers whole: "+
			"make that rule name the files in it", exception.Name, rule.Name))
	}
	slices.Sort(warnings)
	return append(warnings, p.hiddenDependencies()...)
}

// noteException notes an exception that names an entry of a directory which cover protects.
func (p *Plan) noteException(at *position, n *tree.Node, cover *Rule) {
	if cover == nil {
		return
	}
	if i, ok := at.cursors[cover.list()].Exception(n.Name, n.IsDir()); ok {
		p.overruled[p.set.rules[cover.list()][i]] = cover
	}
}

// hiddenDependencies warns of each Read rule that reaches into packages, which then fail in obscure ways.
func (p *Plan) hiddenDependencies() []string {
	var warnings []string
	seen := map[[2]string]bool{}
	for _, hold := range p.Holds {
		folder := DependencyDir(hold.Path)
		key := [2]string{hold.Rule.Name, folder}
		meant := hold.Rule.Pattern == "" || strings.Contains(hold.Rule.Pattern, folder)
		if hold.Rule.list() != userHide || folder == "" || meant || seen[key] {
			continue
		}
		seen[key] = true
		fix := fmt.Sprintf("add the deny rule Read(!%s/**) after it", folder)
		if strings.IndexAny(hold.Rule.Pattern, "/~") == 0 {
			fix = "write its path as a relative one, and " + fix
		}
		warnings = append(warnings, fmt.Sprintf("%s hides files in the package folder %s, such as %s, which read as empty: "+
			"if they hold no secret, %s", hold.Rule.Name, folder, hold.Path, fix))
	}
	return warnings
}

// DependencyDir returns the name of the outermost folder of packages that a path lies in, or "".
func DependencyDir(name string) string {
	for dir := range strings.SplitSeq(path.Dir(name), "/") {
		if slices.Contains(dependencyDirs, dir) {
			return dir
		}
	}
	return ""
}
