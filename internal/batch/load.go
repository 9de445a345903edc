package batch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
)

const (
	maxTasks    = yamlfile.MaxItems
	maxFileSize = 64 * units.MiB
	maxPrompt   = units.MiB
	maxAttempts = 100
)

// Load reads a task file and checks all of it. workdir is for tasks that name
// none. Each mistake is a *policy.Error; several are joined by errors.Join.
func Load(path, workdir string, base *policy.Policy) ([]Task, error) {
	l := loader{dir: filepath.Dir(path), workdir: workdir, base: base, ids: map[string]int{}, dirs: map[string]string{}}
	data, problem := yamlfile.ReadFile(path, maxFileSize)
	if problem == nil {
		data, problem = yamlfile.Text(data, maxFileSize)
	}
	switch {
	case problem != nil:
		l.problems = append(l.problems, *problem)
	case isJSONLines(path, data):
		l.readLines(data)
	default:
		l.readDocument(data)
	}
	if len(l.problems)+len(l.tasks) == 0 {
		l.fail(1, `list them under "tasks:", each with an id and a prompt`, "the file has no tasks")
	}
	var errs []error
	for _, p := range l.problems[:min(len(l.problems), yamlfile.MaxProblems)] {
		errs = append(errs, &policy.Error{File: path, Line: p.Line, Message: p.Message, Fix: p.Fix})
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return l.tasks, nil
}

type loader struct {
	dir, workdir string
	base         *policy.Policy
	tasks        []Task
	problems     []yamlfile.Problem
	ids          map[string]int    // the line of each id, in lower case
	dirs         map[string]string // the real path of each workdir
}

func (l *loader) fail(line int, fix, format string, args ...any) {
	l.problems = append(l.problems, yamlfile.Problem{Line: line, Message: fmt.Sprintf(format, args...), Fix: fix})
}

func (l *loader) full() bool { return len(l.problems) >= yamlfile.MaxProblems }

// isJSONLines goes by the content too, for a pipe or a file named .json.
func isJSONLines(path string, text []byte) bool {
	if slices.Contains([]string{".jsonl", ".ndjson"}, strings.ToLower(filepath.Ext(path))) {
		return true
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(text), []byte("\n"))
	var keys struct{ ID, Prompt json.RawMessage }
	return json.Unmarshal(first, &keys) == nil && (keys.ID != nil || keys.Prompt != nil)
}

func (l *loader) readLines(text []byte) {
	type numbered struct {
		number int
		text   []byte
	}
	// All lines are counted before any time goes into parsing one.
	var lines []numbered
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if len(bytes.TrimSpace(line)) > 0 {
			lines = append(lines, numbered{number, line})
		}
		if len(lines) > maxTasks {
			l.fail(number, "split it into several files", "the file has more than the limit of %d tasks", maxTasks)
			return
		}
	}
	for _, line := range lines {
		if l.full() {
			return
		}
		if err := json.Unmarshal(line.text, new(json.RawMessage)); err != nil {
			l.fail(line.number, "write each task as one JSON object on a line of its own", "bad JSON: %v", err)
			continue
		}
		var task Task
		if document := l.parse(line.text, line.number); document != nil && l.decode(document, &task) {
			l.add(task, document, "")
		}
	}
}

func (l *loader) readDocument(text []byte) {
	document := l.parse(text, 1)
	if document == nil {
		return
	}
	var file struct {
		Version int    `yaml:"version"`
		Tasks   []Task `yaml:"tasks"`
	}
	key, into := "tasks", any(&file)
	if document.IsList() {
		key, into = "", &file.Tasks
	}
	switch {
	case !l.decode(document, into):
	case file.Version > 1:
		l.fail(document.Line("version"), "write 1, or upgrade sandboxrun",
			"%d is not a version that this sandboxrun reads", file.Version)
	default:
		for i := 0; i < len(file.Tasks) && !l.full(); i++ {
			l.add(file.Tasks[i], document, yamlfile.Index(key, i))
		}
	}
}

func (l *loader) parse(text []byte, firstLine int) *yamlfile.Document {
	document, problem := yamlfile.Parse(text, firstLine)
	if problem != nil {
		l.problems = append(l.problems, *problem)
	}
	return document
}

func (l *loader) decode(document *yamlfile.Document, into any) bool {
	problems := document.Decode(into)
	l.problems = append(l.problems, problems...)
	return len(problems) == 0
}

func (l *loader) add(t Task, document *yamlfile.Document, key string) {
	at := func(name string) int { return document.NearestLine(yamlfile.Join(key, name)) }
	t.Line = document.Line(key)
	t.Attempts = cmp.Or(t.Attempts, 1)
	l.checkID(t.ID, at("id"))
	switch {
	case strings.TrimSpace(t.Prompt) == "":
		l.fail(at("prompt"), "say what the agent is to do", "task %.100q has an empty prompt", t.ID)
	case len(t.Prompt) > maxPrompt:
		l.fail(at("prompt"), "put the text in a file of the workdir, and name that",
			"task %.100q has a prompt larger than the limit of %s", t.ID, units.BytesSize(maxPrompt))
	}
	if t.Attempts > maxAttempts {
		l.fail(at("attempts"), "lower it", "task %.100q has more than the limit of %d attempts", t.ID, maxAttempts)
	}
	dir, err := l.realDir(t.Workdir)
	if err != nil {
		l.fail(at("workdir"), "name a directory, relative to the task file", "task %.100q has no workdir: %v", t.ID, err)
	}
	t.Workdir = dir

	// Only what the task can override needs another look.
	p := t.asks(l.base)
	if _, err := p.WithFloors(); err != nil {
		mistake, _ := errors.AsType[*policy.Error](err)
		key, _, _ := strings.Cut(strings.TrimPrefix(mistake.Message, "agent."), ":")
		l.fail(at(key), mistake.Fix, "task %.100q: %s", t.ID, mistake.Message)
	}
	parts := map[string]*policy.Policy{"limits": {Limits: p.Limits}, "gate": {Hooks: policy.Hooks{Gate: p.Hooks.Gate}}}
	for name, part := range parts {
		if mistake, ok := errors.AsType[*policy.Error](part.Validate()); ok {
			l.fail(at(name), mistake.Fix, "task %.100q: %s", t.ID, mistake.Message)
		}
	}
	l.tasks = append(l.tasks, t)
}

// An id names a directory, also on a file system that ignores letter case.
var safeID = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]{0,99}$`)

func (l *loader) checkID(id string, line int) {
	folded := strings.ToLower(id)
	first, repeated := l.ids[folded]
	switch {
	case id == "":
		l.fail(line, "give each task an id, which names its directory", "a task has no id")
	case !safeID.MatchString(id):
		l.fail(line, `use up to 100 ASCII letters, digits, "_", "." and "-", and start with neither of the last two`,
			"the id %.120q is not safe as a directory's name", id)
	case slices.Contains([]string{record.SummaryFile, MarkdownFile, JUnitFile}, folded):
		l.fail(line, "choose another", "the id %q is the name of one of the batch's own files", id)
	case repeated:
		l.fail(line, "give each task its own; letter case does not count", "the id %q is repeated (first on line %d)", id, first)
	default:
		l.ids[folded] = line
	}
}

// realDir resolves links, so that all spellings of a workdir share one snapshot.
func (l *loader) realDir(written string) (string, error) {
	if dir, ok := l.dirs[written]; ok {
		return dir, nil
	}
	dir := cmp.Or(written, l.workdir)
	if written != "" && !filepath.IsAbs(written) {
		dir = filepath.Join(l.dir, written)
	}
	info, err := os.Stat(dir)
	if err != nil {
		return "", err
	}
	if !info.IsDir() {
		return "", fmt.Errorf("%s is not a directory", dir)
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return "", err
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return "", err
	}
	l.dirs[written] = dir
	return dir, nil
}
