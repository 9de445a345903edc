package rules

import (
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// commandPattern is the specifier of a Bash rule. A * stands for any text,
// and a final " *" or ":*" also for no arguments at all.
type commandPattern struct {
	// text matches one simple command, its words unquoted and joined by spaces.
	text *regexp.Regexp
	// bare is text without the program's directory.
	bare *regexp.Regexp
	// compound, if set instead, finds a pattern such as "curl * | sh" in a script's text.
	compound *regexp.Regexp
	// options and operands match the command wherever its options stand.
	options  []string
	operands *regexp.Regexp
	spec     string
}

func newCommandPattern(spec string) commandPattern {
	if prefix, ok := strings.CutSuffix(spec, ":*"); ok {
		spec = prefix + " *"
	}
	p := commandPattern{spec: collapse(spec)}
	words, simple := simpleCommand(spec)
	if !simple {
		p.compound = regexp.MustCompile(`(?:^|[\s;&|(])` + wildcards(p.spec) + `(?:$|[\s;&|)])`)
		return p
	}
	p.text = whole(strings.Join(words, " "))
	if !strings.Contains(words[0], "*") {
		words[0] = base(words[0])
	}
	p.bare = whole(strings.Join(words, " "))
	options, operands := splitOptions(words)
	if len(options) > 0 && !strings.Contains(strings.Join(options, ""), "*") {
		p.options = options
		p.operands = whole(strings.Join(operands, " "))
	}
	return p
}

// simpleCommand gives the words of text if it is one command with no operator or assignment.
func simpleCommand(text string) ([]string, bool) {
	var words []string
	for w, err := range syntax.NewParser().WordsSeq(strings.NewReader(text)) {
		if err != nil {
			return nil, false
		}
		words = append(words, variables{}.flatten(w.Parts, false).text)
	}
	return words, len(words) > 0 && !strings.Contains(words[0], "=")
}

func wildcards(pattern string) string {
	pattern, open := strings.CutSuffix(pattern, " *")
	expr := strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "?")), `\*`, ".*")
	if open {
		expr += "(?: .*)?"
	}
	return expr
}

func whole(pattern string) *regexp.Regexp {
	return regexp.MustCompile(`(?s)^` + wildcards(pattern) + `$`)
}

// grants is the narrow reading, for allow rules: the command as it was written.
func (p commandPattern) grants(args []string) bool {
	return p.text != nil && p.text.MatchString(strings.Join(args, " "))
}

// find is the wide reading, for deny and ask rules. It returns the text that matched.
func (p commandPattern) find(s *script) (string, bool) {
	if p.compound != nil {
		i := slices.IndexFunc(s.sources, p.compound.MatchString)
		if i < 0 {
			return "", false
		}
		return s.sources[i], true
	}
	for _, args := range s.commands {
		if p.grants(args) || p.covers(plain(args)) || p.covers(plain(scriptOf(args))) {
			return strings.Join(args, " "), true
		}
	}
	return "", false
}

func (p commandPattern) covers(args []string) bool {
	if p.bare.MatchString(strings.Join(args, " ")) {
		return true
	}
	if p.operands == nil {
		return false
	}
	options, operands := splitOptions(args)
	missing := func(option string) bool { return !slices.Contains(options, option) }
	return !slices.ContainsFunc(p.options, missing) && p.operands.MatchString(strings.Join(operands, " "))
}

// scriptOf turns "bash -x deploy.sh now" into "deploy.sh now", and leaves any other command alone.
func scriptOf(args []string) []string {
	if program := base(args[0]); !slices.Contains(shells, program) && program != "source" && program != "." {
		return args
	}
	for i, arg := range args[1:] {
		if !strings.HasPrefix(arg, "-") {
			return args[i+1:]
		}
		// -c takes a command line, which has been read, and -n runs nothing.
		if !strings.HasPrefix(arg, "--") && strings.ContainsAny(arg, "cn") {
			break
		}
	}
	return args
}

// plain drops the program's directory, and the options that git takes before its subcommand.
func plain(args []string) []string {
	program, rest := base(args[0]), args[1:]
	for program == "git" && len(rest) > 1 && strings.HasPrefix(rest[0], "-") {
		if slices.Contains([]string{"-C", "-c", "--git-dir", "--work-tree", "--namespace"}, rest[0]) {
			rest = rest[1:]
		}
		rest = rest[1:]
	}
	return append([]string{program}, rest...)
}

// synonyms lists the programs for which -rf means -r -f, and their other spellings of an option.
// For find or go, a word with one dash is a single option.
var synonyms = map[string]map[string]string{
	"rm":    {"-R": "-r", "--recursive": "-r", "--force": "-f"},
	"cp":    {"-R": "-r", "--recursive": "-r", "--force": "-f"},
	"mv":    {"--force": "-f"},
	"ln":    {"--force": "-f", "--symbolic": "-s"},
	"git":   {"--force": "-f"},
	"chmod": {"--recursive": "-R"},
	"chown": {"--recursive": "-R"},
}

func splitOptions(args []string) (options, operands []string) {
	spellings, clusters := synonyms[args[0]]
	operands = append(operands, args[0])
	for i, arg := range args[1:] {
		switch {
		case arg == "--":
			return options, append(operands, args[i+2:]...)
		case len(arg) < 2 || arg[0] != '-':
			operands = append(operands, arg)
		case clusters && arg[1] != '-':
			for _, letter := range arg[1:] {
				options = append(options, canonical("-"+string(letter), spellings))
			}
		default:
			options = append(options, canonical(arg, spellings))
		}
	}
	return options, operands
}

func canonical(option string, spellings map[string]string) string {
	if usual, ok := spellings[option]; ok {
		return usual
	}
	return option
}
