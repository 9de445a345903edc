package rules

import (
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// The model writes the command and the host parses it, so the work is bounded.
const (
	// maxCommand is Linux's limit for one argument, and so for what bash -c can be given.
	maxCommand = 128 << 10
	// maxLayers counts wrappers and scripts within scripts.
	maxLayers   = 12
	maxWork     = 8 * maxCommand
	maxVariable = 256
)

// script is what a Bash command line would run, as far as its text tells.
type script struct {
	// commands holds each simple command, and again without each wrapper around it.
	commands [][]string
	// sources holds the line and the scripts within it, with white space collapsed.
	sources []string
	// opaque says why some command cannot be known, or is "".
	opaque string
	// effects is set if the line does more than run its commands: it writes a
	// file by redirection, or sets a variable such as PATH.
	effects bool

	values   variables
	assigned map[string]bool
	work     int
	// files is set by Scan, which wants to know of files and not of commands.
	files *Files
	// captured is set while reading commands whose output another one takes.
	captured bool
}

func parseScript(line string) *script {
	s := &script{values: variables{known: map[string]string{}}, assigned: map[string]bool{}}
	s.read(line, 0)
	return s
}

func (s *script) giveUp(format string, args ...any) {
	if s.opaque == "" {
		s.opaque = fmt.Sprintf(format, args...)
	}
}

func (s *script) afford(bytes, layer int) bool {
	s.work += bytes
	if bytes > maxCommand || s.work > maxWork {
		s.giveUp("it is too long")
		return false
	}
	if layer > maxLayers {
		s.giveUp("it is nested too deeply")
		return false
	}
	return true
}

func (s *script) read(source string, layer int) {
	if !s.afford(len(source), layer) {
		return
	}
	s.sources = append(s.sources, collapse(source))
	file, err := syntax.NewParser().Parse(strings.NewReader(source), "")
	if err != nil {
		s.giveUp("it does not parse as Bash (%v)", err)
		return
	}
	s.walk(file, layer)
}

func (s *script) walk(top syntax.Node, layer int) {
	syntax.Walk(top, func(node syntax.Node) bool {
		if s.files != nil && s.scanNode(node, layer) {
			return false
		}
		switch node := node.(type) {
		case *syntax.Stmt:
			s.statement(node, layer)
		case *syntax.Assign:
			s.assign(node)
		case *syntax.WordIter:
			s.forget(node.Name.Value)
		case *syntax.Redirect:
			s.effects = s.effects || writesFile(node)
		case *syntax.FuncDecl, *syntax.ArithmCmd, *syntax.ArithmExp, *syntax.LetClause:
			s.effects = true
		}
		return s.work <= maxWork
	})
}

func (s *script) statement(stmt *syntax.Stmt, layer int) {
	var words []word
	switch cmd := stmt.Cmd.(type) {
	case *syntax.CallExpr:
		for _, arg := range cmd.Args {
			words = append(words, s.values.fields(arg)...)
		}
	case *syntax.DeclClause:
		words = append(words, word{text: cmd.Variant.Value})
		for _, arg := range cmd.Args {
			words = append(words, s.declared(arg))
		}
	}
	s.command(words, s.stdin(stmt), layer)
}

// declared gives an argument of export, declare or local as one word.
func (s *script) declared(a *syntax.Assign) word {
	var w word
	if a.Value != nil {
		w = s.values.flatten(a.Value.Parts, false)
	}
	if a.Name != nil && a.Naked {
		w.text = a.Name.Value
	} else if a.Name != nil {
		w.text = a.Name.Value + "=" + w.text
	}
	return w
}

// input is what a command's own redirection gives it to read.
type input struct {
	text, file string
	// known is set for a here-document, and for a file, which has no text for us to check.
	known bool
}

func (s *script) stdin(stmt *syntax.Stmt) (in input) {
	for _, r := range stmt.Redirs {
		switch {
		case r.N != nil && r.N.Value != "0":
		case r.Hdoc != nil:
			in = input{text: s.values.flatten(r.Hdoc.Parts, true).text, known: true}
		case r.Op == syntax.WordHdoc:
			in = input{text: s.values.flatten(r.Word.Parts, false).text, known: true}
		case r.Op == syntax.RdrIn:
			file := s.values.flatten(r.Word.Parts, false)
			in = input{file: file.text, known: !isStream(file)}
		}
	}
	return in
}

// assign remembers a variable's value only while it has had just one, unless a guess will do.
func (s *script) assign(a *syntax.Assign) {
	if a.Name == nil {
		return
	}
	name := a.Name.Value
	if a.Value == nil || a.Append || a.Index != nil {
		s.forget(name)
		return
	}
	value := s.values.flatten(a.Value.Parts, false)
	certain := !s.assigned[name] && !value.vague
	s.forget(name)
	if (certain || s.values.guess) && len(value.text) <= maxVariable {
		s.values.known[name] = value.text
	}
}

func (s *script) forget(name string) {
	s.effects = true
	s.assigned[name] = true
	delete(s.values.known, name)
}

func (s *script) command(words []word, stdin input, layer int) {
	if len(words) == 0 {
		return
	}
	args := texts(words)
	if !s.afford(len(strings.Join(args, " ")), layer) {
		return
	}
	if words[0].vague {
		s.giveUp("the name of a program in it is known only when it runs")
	}
	s.commands = append(s.commands, args)
	if s.files != nil {
		s.scanCommand(words, stdin, layer+1)
	}
	s.unwrap(base(args[0]), words[1:], stdin, layer+1)
}

func writesFile(r *syntax.Redirect) bool {
	target := r.Word.Lit()
	switch r.Op {
	case syntax.RdrIn, syntax.DplIn, syntax.Hdoc, syntax.DashHdoc, syntax.WordHdoc:
		return false
	case syntax.DplOut:
		return !slices.Contains([]string{"1", "2", "-"}, target)
	}
	return target != "/dev/null"
}

func collapse(text string) string { return strings.Join(strings.Fields(text), " ") }
