package rules

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxDirs bounds the directories in which each name is tried.
const maxDirs = 16

// A Shell says where a command line starts.
type Shell struct {
	// Env holds NAME=VALUE for the variables whose value is known.
	Env []string
	// Dirs holds the directories in which the line may start.
	Dirs []string
	// ScriptDir is the directory of the script that the line is the text of, or "".
	ScriptDir string
}

// Files is what the text of a command line tells of files. It errs towards more:
// no file has been looked at, and most names are none.
type Files struct {
	// Named holds the arguments, the variables' values and the targets of redirections.
	Named []Name
	// Run holds what is run as a program or given to an interpreter.
	Run []Script
	// Operands holds the line's own programs and file arguments, in order, where they are spelled out.
	Operands []Operand
	// Dirs holds each directory in which a command of the line may run.
	Dirs []string

	scriptDir string
	// programs holds the names that the shell looks up in PATH.
	programs []Script
	// searched holds each value of PATH.
	searched []string
	// called holds the line's own programs, and optional the names that it defines or tests for.
	called, optional []string
	// launched counts the launchers around the command being read. sources is set if the line reads in shell code.
	launched int
	sources  bool
}

// A Name is a word that may name a file, or several by a wildcard.
type Name struct {
	Text string
	Use  Use
}

// Use is what a command does with a word.
type Use int

// The uses of a word.
const (
	AsArgument Use = iota // it cannot be told
	AsData                // it is printed, tested, searched or written, and so not run
	InCode                // it stands in the code of another language, as with python3 -c
)

// A Script is a file that a command line runs.
type Script struct {
	Text string
	// Shell says that a shell reads it, whatever its first line.
	Shell bool
	// Captured says that another command, or a file, takes its output.
	Captured bool
	// Guessed says that it may as well be data, or a tool that is yet to be installed.
	Guessed bool
}

// An Operand is a word with its place in the line.
type Operand struct {
	Text       string
	Start, End uint
	Program    bool
}

// Scan finds the files that a command line names and runs, through the same
// wrappers as command rules. Of a line that does not parse it finds none.
func Scan(line string, shell Shell) *Files {
	files := &Files{Dirs: slices.Clone(shell.Dirs), scriptDir: shell.ScriptDir}
	s := &script{values: variables{known: map[string]string{}, guess: true}, assigned: map[string]bool{}, files: files}
	for _, variable := range shell.Env {
		name, value, _ := strings.Cut(variable, "=")
		s.values.known[name] = value
	}
	files.searched = []string{s.values.known["PATH"]}
	s.read(line, 0)
	files.searchPath()
	slices.SortFunc(files.Operands, func(a, b Operand) int { return cmp.Compare(a.Start, b.Start) })
	files.Operands = slices.Compact(files.Operands)
	return files
}

// searchPath adds the files that the programs are if they lie in a directory of PATH.
func (f *Files) searchPath() {
	dirs := strings.FieldsFunc(strings.Join(f.searched, ":"), func(r rune) bool { return r == ':' })
	dirs = slices.DeleteFunc(dirs, func(dir string) bool { return dir == "$PATH" })
	for _, dir := range dirs[:min(len(dirs), maxDirs)] {
		for _, program := range f.programs {
			program.Text = dir + "/" + program.Text
			f.Run = append(f.Run, program)
		}
	}
}

// Paths returns where a name may lead. A start that only running the line would tell,
// as in "$(dirname "$0")/lib.sh", is taken for the script's directory or the current one.
func (f *Files) Paths(name string) []string {
	if path.IsAbs(name) {
		return []string{path.Clean(name)}
	}
	dirs := f.Dirs
	if strings.HasPrefix(name, "$") {
		_, name, _ = strings.Cut(name, "/")
		if f.scriptDir != "" {
			dirs = append(slices.Clip(dirs), f.scriptDir)
		}
	}
	paths := make([]string, len(dirs))
	for i, dir := range dirs {
		paths[i] = path.Join(dir, name)
	}
	return paths
}

func (f *Files) changeDir(name string) {
	for _, dir := range slices.Backward(f.Paths(name)) {
		if len(f.Dirs) < maxDirs && !slices.Contains(f.Dirs, dir) {
			f.Dirs = append(f.Dirs, dir)
		}
	}
}

// Mentions returns the words that the shell sees, and the values within them,
// as in --option=VALUE and in lists such as PATH.
func (f *Files) Mentions() []string {
	var mentions []string
	for _, name := range f.Named {
		if name.Use != InCode {
			mentions = append(mentions, name.Values()...)
		}
	}
	return mentions
}

// Values returns the word, and its parts between "=" and ":" unless it is a URL or prose.
func (n Name) Values() []string {
	values := []string{n.Text}
	if strings.ContainsAny(n.Text, "=:") && !strings.Contains(n.Text, "://") && !strings.Contains(n.Text, " ") {
		values = append(values, strings.FieldsFunc(n.Text, func(r rune) bool { return r == '=' || r == ':' })...)
	}
	return values
}

var quotedWithSpace = []*regexp.Regexp{regexp.MustCompile(`"([^"\n]* [^"\n]*)"`), regexp.MustCompile(`'([^'\n]* [^'\n]*)'`)}

// Words returns what could be the name of a file or a program in code of any language.
func Words(code string) []string {
	words := strings.FieldsFunc(code, func(r rune) bool { return strings.ContainsRune(" \t\r\n\x00'\"`<>|&;()[]{},=", r) })
	for _, quoted := range quotedWithSpace {
		for _, match := range quoted.FindAllStringSubmatch(code, -1) {
			words = append(words, match[1])
		}
	}
	return words
}

// scanNode notes the words of one node. It reports whether it has walked the node's children too.
func (s *script) scanNode(node syntax.Node, layer int) (walked bool) {
	switch node := node.(type) {
	case *syntax.CallExpr:
		s.scanArguments(node.Args, layer)
	case *syntax.Assign:
		if node.Name != nil && node.Value != nil {
			value := s.name(node.Value, AsArgument)
			if node.Name.Value == "PATH" {
				s.files.searched = append(s.files.searched, value)
			}
		}
	case *syntax.Redirect:
		if node.Op == syntax.RdrIn {
			s.name(node.Word, AsArgument)
		} else {
			s.name(node.Word, AsData)
		}
	case *syntax.FuncDecl:
		if node.Name != nil {
			s.files.optional = append(s.files.optional, node.Name.Value)
		}
	case *syntax.ForClause:
		s.scanLoop(node, layer)
	}
	if s.captured || !takesOutput(node) {
		return false
	}
	s.captured = true
	s.walk(node, layer)
	s.captured = false
	return true
}

func takesOutput(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.CmdSubst, *syntax.ProcSubst:
		return true
	case *syntax.BinaryCmd:
		return node.Op == syntax.Pipe || node.Op == syntax.PipeAll
	case *syntax.Stmt:
		return slices.ContainsFunc(node.Redirs, writesFile)
	}
	return false
}

// scanLoop reads the body of a for loop once with each of its values.
func (s *script) scanLoop(loop *syntax.ForClause, layer int) {
	each, ok := loop.Loop.(*syntax.WordIter)
	if !ok {
		return
	}
	for _, item := range each.Items {
		if !s.afford(int(loop.End().Offset()-loop.DoPos.Offset()), layer) { //nolint:gosec // The line's length is bounded.
			return
		}
		value := s.name(item, AsArgument)
		s.values.known[each.Name.Value] = value[:min(len(value), maxVariable)]
		for _, stmt := range loop.Do {
			s.walk(stmt, layer)
		}
	}
}

func (s *script) name(w *syntax.Word, use Use) string {
	text := s.values.flatten(w.Parts, false).text
	if text != "" && s.afford(len(text), 0) {
		s.files.Named = append(s.files.Named, Name{text, use})
	}
	return text
}

func (s *script) scanArguments(words []*syntax.Word, layer int) {
	if len(words) == 0 {
		return
	}
	program := base(s.values.flatten(words[0].Parts, false).text)
	use := AsArgument
	if slices.Contains(dataPrograms, program) {
		use = AsData
	}
	args := make([]string, len(words))
	for i, w := range words {
		args[i] = s.name(w, use)
	}
	if layer > 0 {
		return
	}
	text := textArguments(program, args)
	for i, w := range words {
		spelledOut := variables{guess: true}.flatten(w.Parts, false).text == args[i]
		if spelledOut && (i == 0 || !text(i)) {
			s.files.Operands = append(s.files.Operands, Operand{args[i], w.Pos().Offset(), w.End().Offset(), i == 0})
		}
	}
}
