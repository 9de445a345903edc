package rules

import (
	"slices"
	"strings"
)

// wrapper describes a program that runs the command given as its last arguments.
type wrapper struct {
	// short and long list the options that take a value.
	short string
	long  []string
	// operands is how many arguments stand between the options and the command.
	operands int
}

var wrappers = map[string]wrapper{
	"builtin": {},
	"busybox": {},
	"chroot":  {operands: 1},
	"chrt":    {operands: 1},
	"command": {},
	"doas":    {short: "Cu"},
	"env":     {short: "CSau", long: []string{"chdir", "split-string", "argv0", "unset"}},
	"exec":    {short: "a"},
	"flock":   {short: "Ew", long: []string{"conflict-exit-code", "timeout", "wait"}, operands: 1},
	"ionice":  {short: "cn", long: []string{"class", "classdata"}},
	"nice":    {short: "n", long: []string{"adjustment"}},
	"nohup":   {},
	"setsid":  {},
	"stdbuf":  {short: "eio", long: []string{"error", "input", "output"}},
	"strace":  {short: "eops"},
	"sudo":    {short: "CDRTghpu", long: []string{"chdir", "group", "prompt", "user"}},
	"taskset": {operands: 1},
	"time":    {short: "fo", long: []string{"format", "output"}},
	"timeout": {short: "ks", long: []string{"kill-after", "signal"}, operands: 1},
	"watch":   {short: "n", long: []string{"interval"}},
	"xargs": {short: "EILPadns", long: []string{
		"arg-file", "delimiter", "max-args", "max-chars", "max-procs", "process-slot-var",
	}},
}

var shells = []string{"ash", "bash", "dash", "ksh", "mksh", "rbash", "sh", "zsh"}

// unwrap adds the commands that a program would run for its caller.
func (s *script) unwrap(program string, args []word, stdin input, layer int) {
	switch program {
	case "eval":
		s.read(strings.Join(texts(skipOptions(args, wrapper{})), " "), layer)
	case "trap":
		if rest := skipOptions(args, wrapper{}); len(rest) > 1 {
			s.read(rest[0].text, layer)
		}
	case "alias":
		for _, arg := range args {
			_, value, _ := strings.Cut(arg.text, "=")
			s.read(value, layer)
		}
	case "source", ".":
		if len(args) > 0 && isStream(args[0]) {
			s.readStdin(stdin, layer)
		} else if len(args) > 0 {
			s.runs(args[0].text, true)
		}
	case "find":
		s.find(args, layer)
	case "su", "runuser", "script":
		s.readOption(args, 'c', "--command", layer)
	default:
		if slices.Contains(shells, program) {
			s.shell(args, stdin, layer)
		} else if w, ok := wrappers[program]; ok {
			s.wrapped(program, args, skipOptions(args, w), stdin, layer)
		}
	}
}

func (s *script) wrapped(program string, args, inner []word, stdin input, layer int) {
	options := args[:len(args)-len(inner)]
	switch program {
	case "command":
		if slices.ContainsFunc(options, func(o word) bool { return strings.ContainsAny(o.text, "vV") }) {
			return // It only looks the name up.
		}
	case "env", "sudo":
		if text, ok := optionValue(options, 'S', "--split-string"); ok && program == "env" {
			s.read("env "+text+" "+strings.Join(texts(inner), " "), layer)
			return
		}
		for len(inner) > 0 && strings.Contains(inner[0].text, "=") {
			inner = inner[1:]
			s.effects = true
		}
	case "flock":
		if len(inner) > 0 && strings.HasPrefix(inner[0].text, "-") {
			s.readOption(inner, 'c', "--command", layer)
			return
		}
	case "watch":
		s.read(strings.Join(texts(inner), " "), layer)
		return
	case "xargs":
		if len(inner) > 0 {
			inner = append(slices.Clone(inner), word{"$_", true})
		}
	}
	s.command(inner, stdin, layer)
}

// skipOptions returns the command among a wrapper's arguments.
func skipOptions(args []word, w wrapper) []word {
	i := 0
	for i < len(args) && strings.HasPrefix(args[i].text, "-") {
		option := args[i].text
		i++
		if option == "--" {
			break
		}
		if long, ok := strings.CutPrefix(option, "--"); ok {
			if slices.Contains(w.long, long) {
				i++
			}
		} else if strings.IndexAny(option, w.short) == len(option)-1 {
			i++
		}
	}
	return args[min(i+w.operands, len(args)):]
}

// optionValue finds the value of an option in the forms -c X, -cX, -qc X, --command X and --command=X.
func optionValue(args []word, short rune, long string) (string, bool) {
	for i, arg := range args {
		name, value, _ := strings.Cut(arg.text, "=")
		found := name == long
		if strings.HasPrefix(name, "-") && !strings.HasPrefix(name, "--") {
			_, value, found = strings.Cut(arg.text, string(short))
		}
		if found && value == "" && i+1 < len(args) {
			value = args[i+1].text
		}
		if found {
			return value, true
		}
	}
	return "", false
}

func (s *script) readOption(args []word, short rune, long string, layer int) {
	if text, ok := optionValue(args, short, long); ok {
		s.read(text, layer)
	}
}

func (s *script) shell(args []word, stdin input, layer int) {
	letters := ""
	for len(args) > 0 && strings.IndexAny(args[0].text, "-+") == 0 {
		option := args[0].text
		args = args[1:]
		if option == "--version" || option == "--help" {
			return
		}
		takesValue := option == "--rcfile" || option == "--init-file"
		if !strings.HasPrefix(option, "--") {
			letters += option[1:]
			takesValue = strings.ContainsAny(option, "oO")
		}
		if takesValue && len(args) > 0 {
			args = args[1:]
		}
	}
	switch {
	case strings.Contains(letters, "c") && len(args) > 0:
		s.read(args[0].text, layer)
	case strings.Contains(letters, "s") || len(args) == 0 || isStream(args[0]):
		s.readStdin(stdin, layer)
	case !strings.Contains(letters, "n"): // -n only checks the syntax
		s.runs(args[0].text, true)
	}
}

func (s *script) readStdin(stdin input, layer int) {
	if !stdin.known {
		s.giveUp("a shell in it reads its script from another command")
	}
	s.runs(stdin.file, true)
	s.read(stdin.text, layer)
}

// isStream recognises a script's name that stands for a pipe, as <(...) does, rather than a file.
func isStream(name word) bool {
	return name.text == "$_" || name.text == "/dev/stdin" || strings.Contains(name.text, "/fd/")
}

func (s *script) find(args []word, layer int) {
	for len(args) > 0 {
		action := args[0].text
		args = args[1:]
		if !slices.Contains([]string{"-exec", "-execdir", "-ok", "-okdir"}, action) {
			continue
		}
		end := slices.IndexFunc(args, func(w word) bool { return w.text == ";" || w.text == "+" })
		if end < 0 {
			end = len(args)
		}
		s.command(args[:end], input{}, layer)
		args = args[end:]
	}
}
