package rules

import (
	"regexp"
	"slices"
	"strings"
)

// This file holds what Scan knows of programs beyond the wrappers and the shells.

// An interpreter runs the file that is its first operand.
type interpreter struct {
	wrapper
	// noScript lists the options with which that operand is no script to run.
	noScript []string
	// endings are tried after the script's name.
	endings []string
}

var (
	javascript = interpreter{
		wrapper{short: "rC", long: []string{
			"require", "import", "loader", "experimental-loader", "conditions", "env-file", "config", "tsconfig", "project", "preload",
		}},
		[]string{"-e", "--eval", "-p", "--print", "-c", "--check", "--test", "--run"},
		[]string{".js", "/index.js"},
	}
	interpreters = map[string]interpreter{
		"node": javascript, "nodejs": javascript, "deno": javascript, "bun": javascript, "tsx": javascript, "ts-node": javascript,
		"python":  {wrapper{short: "WX"}, []string{"-c"}, []string{"/__main__.py"}},
		"pypy":    {wrapper{short: "WX"}, []string{"-c"}, []string{"/__main__.py"}},
		"ruby":    {wrapper: wrapper{short: "ICr"}, noScript: []string{"-e", "-c"}},
		"perl":    {wrapper: wrapper{short: "I"}, noScript: []string{"-e", "-E", "-c", "-ne", "-pe"}},
		"php":     {wrapper: wrapper{short: "cd"}, noScript: []string{"-r", "-l"}},
		"lua":     {wrapper: wrapper{short: "l"}, noScript: []string{"-e"}},
		"Rscript": {noScript: []string{"-e"}},
		"fish":    {noScript: []string{"-c", "-n"}},
		"pwsh":    {noScript: []string{"-c", "-Command"}},
		"tclsh":   {},
	}
)

// launchers run a command in a project's environment. Command rules do not take
// them for wrappers, since an allow rule would then have to cover that command too.
var (
	launchers = []string{
		"npx", "bunx", "uvx", "xvfb-run", "cross-env", "c8", "nyc", "uv run", "poetry run", "pipenv run", "pdm run", "hatch run",
		"pixi run", "conda run", "micromamba run", "coverage run", "bundle exec", "npm exec", "pnpm exec", "yarn exec",
	}
	launcherOptions = wrapper{short: "np", long: []string{
		"with", "python", "extra", "group", "package", "project", "directory", "env-file", "name", "prefix", "source",
	}}
)

// dataPrograms never run what their arguments name.
var dataPrograms = []string{"echo", "printf", "test", "[", "grep", "egrep", "fgrep", "rg", "ls", "wc", "rm", "mkdir", "touch"}

var (
	dirOption    = regexp.MustCompile(`^(?:-C|--(?:chdir|directory|prefix|cwd|dir))(?:=(.+))?$`)
	moduleOption = regexp.MustCompile(`^-[bBdEiIOPqsSuv]*m(.*)$`)
	// The options that give grep its pattern, as text or in a file.
	patternOption = regexp.MustCompile(`^(-[a-zA-Z]*e|--regexp)$`)
	patternsFile  = regexp.MustCompile(`^(-[a-zA-Z]*f|--file(=.*)?)$`)
)

// runs notes a file that the line runs, if it is being scanned.
func (s *script) runs(name string, shell bool) {
	unknown := strings.HasPrefix(base(name), "$")
	if s.files != nil && name != "" && !unknown {
		s.files.Run = append(s.files.Run, Script{Text: name, Shell: shell, Captured: s.captured})
	}
}

// scanCommand notes what one simple command runs, and where.
func (s *script) scanCommand(words []word, stdin input, layer int) {
	program, args := base(words[0].text), words[1:]
	language, interprets := interpreters[strings.TrimRight(program, "0123456789.")]
	guess := Script{Text: words[0].text, Captured: s.captured, Guessed: true}
	switch {
	case !strings.Contains(guess.Text, "/"):
		s.files.programs = append(s.files.programs, guess)
	case interprets: // such as .venv/bin/python
		s.files.Run = append(s.files.Run, guess)
	default:
		s.runs(guess.Text, false)
	}
	s.files.noteCall(texts(words))
	s.files.launched++
	defer func() { s.files.launched-- }()
	s.scanPlaces(args)
	operands := skipOptions(args, wrapper{})
	switch {
	case interprets:
		s.interpret(language, args, stdin, layer)
	case len(operands) == 0:
	case program == "cd" || program == "pushd":
		s.files.changeDir(operands[0].text)
	case slices.Contains(launchers, program):
		s.launch(args, stdin, layer)
	case slices.Contains(launchers, program+" "+operands[0].text):
		s.launch(operands[1:], stdin, layer)
	case strings.HasPrefix(program, "$"): // it may be an interpreter, as in $PYTHON check.py
		s.files.Run = append(s.files.Run, Script{Text: operands[0].text, Captured: true, Guessed: true})
	}
}

// scanPlaces notes the arguments that say where a command runs, or where it is looked up.
func (s *script) scanPlaces(args []word) {
	for i, arg := range args {
		switch option := dirOption.FindStringSubmatch(arg.text); {
		case strings.HasPrefix(arg.text, "PATH="):
			s.files.searched = append(s.files.searched, strings.TrimPrefix(arg.text, "PATH="))
		case option == nil:
		case option[1] != "":
			s.files.changeDir(option[1])
		case i+1 < len(args):
			s.files.changeDir(args[i+1].text)
		}
	}
}

func (s *script) launch(args []word, stdin input, layer int) {
	inner := skipOptions(args, launcherOptions)
	if s.module(args[:len(args)-len(inner)], inner, stdin, layer) {
		return
	}
	if len(inner) > 0 && strings.HasSuffix(inner[0].text, ".py") {
		s.runs(inner[0].text, false)
	}
	s.command(append([]word{{text: "env"}}, inner...), stdin, layer) // some take NAME=VALUE first, as env does
}

func (s *script) interpret(language interpreter, args []word, stdin input, layer int) {
	operands := skipOptions(args, language.wrapper)
	if len(operands) > 1 && operands[0].text == "run" { // deno run, bun run
		operands = skipOptions(operands[1:], language.wrapper)
	}
	options := args[:len(args)-len(operands)]
	switch {
	case slices.ContainsFunc(options, func(o word) bool { return slices.Contains(language.noScript, o.text) }):
		s.code(strings.Join(texts(operands), "\n"))
	case s.module(options, operands, stdin, layer):
	case len(operands) == 0 || isStream(operands[0]):
		s.runs(stdin.file, false)
		s.code(stdin.text)
	default:
		s.runs(operands[0].text, false)
		if !strings.Contains(base(operands[0].text), ".") {
			for _, ending := range language.endings {
				s.runs(operands[0].text+ending, false)
			}
		}
	}
}

// module handles Python's -m, and reports whether it is among the options. Python
// looks in the current directory first, so a file there stands in for pytest itself.
func (s *script) module(options, operands []word, stdin input, layer int) bool {
	for _, option := range options {
		match := moduleOption.FindStringSubmatch(option.text)
		if match == nil {
			continue
		}
		if match[1] != "" {
			operands = append([]word{{text: match[1]}}, operands...)
		}
		if len(operands) > 0 {
			name := strings.ReplaceAll(operands[0].text, ".", "/")
			s.runs(name+".py", false)
			s.runs(name+"/__main__.py", false)
			s.command(operands, stdin, layer) // as in python3 -m coverage run check.py
		}
		return true
	}
	return false
}

func (s *script) code(text string) {
	for _, name := range Words(text) {
		s.files.Named = append(s.files.Named, Name{name, InCode})
	}
}

// textArguments returns a test for the arguments that a command prints, compares
// or searches for. A hook that guards files does so with their very names.
func textArguments(program string, args []string) func(i int) bool {
	switch program {
	case "echo", "printf":
		return func(int) bool { return true }
	case "test", "[":
		isComparison := func(arg string) bool { return arg == "=" || arg == "==" || arg == "!=" }
		return func(i int) bool { return slices.ContainsFunc(args[i-1:min(i+2, len(args))], isComparison) }
	case "grep", "egrep", "fgrep", "rg":
		if slices.ContainsFunc(args, patternOption.MatchString) || slices.ContainsFunc(args, patternsFile.MatchString) {
			return func(i int) bool { return patternOption.MatchString(args[i-1]) }
		}
		pattern := 1 + slices.IndexFunc(args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") })
		return func(i int) bool { return i <= pattern }
	}
	return func(int) bool { return false }
}
