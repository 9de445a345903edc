package project

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Where a repository keeps them, and where under claude.ManagedDir the CLI looks.
const (
	SkillsDir    = ".claude/skills"
	SubagentsDir = ".claude/agents"
	// SkillFile is a skill's definition, in a folder with the skill's name.
	SkillFile = "SKILL.md"
)

const (
	maxFiles = 5000
	maxBytes = 32 * units.MiB
)

var plainName = lazy(`^[\pL\pN_][\pL\pN_. -]{0,99}$`)

// Definition is a skill or a subagent as the CLI gets it.
type Definition struct {
	Name string
	Text string
	// ForUser says that only a person can start this skill.
	ForUser bool
}

// Loaded holds the skills and subagents of a policy.
type Loaded struct {
	Skills, Subagents []Definition
	// Files go into the sandbox's read-only root, where the CLI finds them with no setting source.
	Files []sandbox.File
	// Sources names the files of the workdir whose content is in Files.
	Sources []string
	Notes   []Note
}

// Load reads agent.skills and agent.subagents from the workdir, but none of the
// host's files that hide names. Its error is a *policy.Error.
func Load(p *policy.Policy, dir string, hide ...string) (*Loaded, error) {
	l := &loader{Loaded: &Loaded{}, keepsModel: p.Agent.Model == "", visited: map[string]bool{}}
	for _, kind := range []struct {
		key     string
		folders []string
		load    func(folder string)
	}{{"agent.skills", p.Agent.Skills, l.skills}, {"agent.subagents", p.Agent.Subagents, l.subagents}} {
		for i, folder := range kind.folders {
			l.workdir = openWorkdir(dir, p.Permissions.Deny)
			l.hide = hide
			l.key = yamlfile.Index(kind.key, i)
			_, info, err := l.resolve(folder)
			if err == nil && !info.IsDir() {
				err = errors.New("is not a folder")
			}
			if err == nil {
				kind.load(path.Clean(folder))
			}
			if l.full() {
				err = fmt.Errorf("goes past the limit of %d files and %s", maxFiles, units.BytesSize(maxBytes))
			}
			if err != nil {
				return nil, &policy.Error{
					File: p.File, Line: p.Line(l.key), Message: fmt.Sprintf("%s: %s %v", kind.key, folder, err),
					Fix: "name a folder of " + strings.TrimPrefix(kind.key, "agent.") + ", from the workdir's top",
				}
			}
		}
	}
	return l.Loaded, nil
}

type loader struct {
	*Loaded
	workdir
	key        string
	keepsModel bool
	// visited holds the subagents' folders and files, so that links end.
	visited        map[string]bool
	entries, bytes int
}

func (l *loader) full() bool { return l.entries > maxFiles || l.bytes > maxBytes }

func (l *loader) leaveOut(name string, why error) {
	l.Notes = append(l.Notes, Note{l.key, fmt.Sprintf("%s (it %v)", name, why)})
}

func (l *loader) add(source string, file sandbox.File) {
	if resolved, info, err := l.resolve(source); err == nil && file.Link == "" && info.Size() > 0 {
		l.Sources = append(l.Sources, resolved)
	}
	file.Path = path.Join(claude.ManagedDir, file.Path)
	l.Files = append(l.Files, file)
	l.bytes += len(file.Data)
}

func (l *loader) list(folder string) []fs.DirEntry {
	entries, err := os.ReadDir(filepath.Join(l.path, folder))
	if err != nil {
		l.leaveOut(folder, unreadable(err))
	}
	if l.entries += len(entries); l.full() {
		return nil
	}
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".DS_Store" || e.Name() == ".gitkeep" })
}

func isSkillFile(entry fs.DirEntry) bool { return strings.EqualFold(entry.Name(), SkillFile) }

// skills loads a folder of skills, or the one skill that the folder is.
func (l *loader) skills(folder string) {
	entries := l.list(folder)
	if slices.ContainsFunc(entries, isSkillFile) && folder != SkillsDir {
		l.skill(folder, entries)
		return
	}
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		switch _, info, err := l.resolve(name); {
		case err != nil:
			l.leaveOut(name, err)
		case info.IsDir():
			l.skill(name, l.list(name))
		case path.Ext(name) == ".md" && !strings.EqualFold(entry.Name(), "README.md"):
			l.leaveOut(name, errors.New("is not in a folder of its own, as "+SkillFile))
		}
	}
}

func (l *loader) skill(folder string, entries []fs.DirEntry) {
	name := path.Base(folder)
	i := slices.IndexFunc(entries, isSkillFile)
	if i < 0 {
		l.leaveOut(folder, errors.New("has no "+SkillFile))
		return
	}
	source := path.Join(folder, entries[i].Name())
	// The folder names a skill. With a second name it would get round a rule for the first.
	d, err := l.define(source, append([]string{"name"}, skillFields...))
	if err == nil {
		err = checkName(name, l.Skills)
	}
	if err != nil {
		l.leaveOut(source, err)
		return
	}
	if other := d.text("name"); other != "" && other != name {
		d.leftOut = append(d.leftOut, "name")
	}
	inert := withoutShell(d.body)
	if inert != d.body {
		d.leftOut = append(d.leftOut, "shell lines")
	}
	if d.body = l.withoutAttachments(inert); d.body != inert {
		d.leftOut = append(d.leftOut, "@ attachments")
	}
	l.noteFields(source, d)
	data := d.file(skillFields)
	l.Skills = append(l.Skills, Definition{name, string(data), strings.EqualFold(d.text("disable-model-invocation"), "true")})
	l.add(source, sandbox.File{Path: path.Join(SkillsDir, name, SkillFile), Data: data})
	l.copyFiles(folder, slices.Delete(entries, i, i+1), path.Join(SkillsDir, name))
}

// copyFiles adds the scripts and references beside a skill.
func (l *loader) copyFiles(folder string, entries []fs.DirEntry, to string) {
	for _, entry := range entries {
		source := path.Join(folder, entry.Name())
		file := sandbox.File{Path: path.Join(to, entry.Name())}
		resolved, info, err := l.resolve(source)
		switch {
		case err != nil:
		case strings.HasPrefix(entry.Name(), ".") || isSkillFile(entry):
			// Such as .claude-plugin, which makes the folder a plugin with hooks and servers.
			err = errors.New("could be loaded as a skill, a plugin or settings")
		case entry.IsDir():
			l.copyFiles(source, l.list(source), file.Path)
			continue
		case entry.Type()&fs.ModeSymlink != 0:
			file.Link = path.Join(pathrule.Workdir, resolved) // so the sandbox's mounts decide what it shows
		case l.full():
			return
		default:
			file.Executable = info.Mode()&0o100 != 0
			file.Data, err = l.read(source, maxBytes)
		}
		if err != nil {
			l.leaveOut(source, err)
		} else {
			l.add(source, file)
		}
	}
}

func (l *loader) subagents(name string) {
	resolved, info, err := l.resolve(name)
	if err == nil && !l.visited[resolved] && !l.full() {
		l.visited[resolved] = true
		if info.IsDir() {
			for _, entry := range l.list(name) {
				l.subagents(path.Join(name, entry.Name()))
			}
		} else if strings.EqualFold(path.Ext(name), ".md") && !strings.EqualFold(path.Base(name), "README.md") {
			err = l.subagent(name)
		}
	}
	if err != nil {
		l.leaveOut(name, err)
	}
}

func (l *loader) subagent(source string) error {
	d, err := l.define(source, subagentFields)
	if err != nil {
		return err
	}
	name := d.text("name")
	if name == "" || d.text("description") == "" {
		return errors.New("lacks a name or a description")
	}
	if err := checkName(name, l.Subagents); err != nil {
		return err
	}
	l.noteFields(source, d)
	data := d.file(subagentFields)
	l.Subagents = append(l.Subagents, Definition{Name: name, Text: string(data)})
	l.add(source, sandbox.File{Path: path.Join(SubagentsDir, name+".md"), Data: data})
	return nil
}

func (l *loader) define(source string, fields []string) (*definition, error) {
	text, err := l.readText(source, maxText)
	if err != nil {
		return nil, err
	}
	d, err := parseDefinition(text, fields)
	if err == nil && !l.keepsModel && d.fields["model"] != nil && d.text("model") != "inherit" {
		delete(d.fields, "model")
		d.leftOut = append(d.leftOut, "model")
	}
	return d, err
}

func (l *loader) noteFields(source string, d *definition) {
	if len(d.leftOut) > 0 {
		l.Notes = append(l.Notes, Note{l.key, fmt.Sprintf("%.300s of %s", strings.Join(d.leftOut, ", "), source)})
	}
}

func checkName(name string, earlier []Definition) error {
	if !plainName().MatchString(name) {
		return errors.New(`has a name with more than letters, digits, spaces, ".", "_" and "-"`)
	}
	if slices.ContainsFunc(earlier, func(d Definition) bool { return strings.EqualFold(d.Name, name) }) {
		return errors.New("has the name of an earlier one")
	}
	return nil
}
