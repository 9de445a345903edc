package scripts

import (
	"encoding/json"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules"
)

// A recipe is shell code that a task runner keeps under a name.
type recipe struct {
	code string
	// words holds those that lead to it, in lower case. With none it always runs.
	words []string
}

// runners names the files in which task runners keep their recipes.
var runners = []struct {
	programs, files []string
	parse           func(text string) []recipe
}{
	{packageManagers, []string{"package.json"}, packageScripts},
	{[]string{"make", "gmake"}, []string{"GNUmakefile", "makefile", "Makefile"}, makeRules},
	{[]string{"just"}, []string{"justfile", "Justfile", ".justfile"}, makeRules},
}

// followRecipes follows each recipe whose name has come up, until no new one does.
func (f *Found) followRecipes() {
	for read := -1; read != len(f.read); {
		read = len(f.read)
		for _, runner := range runners {
			if !f.speaksOf(runner.programs) {
				continue
			}
			for _, dir := range f.dirs {
				for _, file := range runner.files {
					f.followFile(dir, file, runner.parse)
				}
			}
		}
	}
}

func (f *Found) followFile(dir, file string, parse func(string) []recipe) {
	name, n := f.dir.resolve(path.Join(dir, file))
	if !n.IsRegular() {
		return
	}
	for _, r := range parse(f.dir.text(name)) {
		if (r.words == nil || f.speaksOf(r.words)) && f.firstRead(name+"\n"+r.code) {
			f.follow(r.code, rules.Shell{Env: f.env, Dirs: []string{dir}}, false)
		}
	}
}

func (f *Found) speaksOf(words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return f.words[word] })
}

func packageScripts(text string) []recipe {
	var file struct{ Scripts map[string]string }
	_ = json.Unmarshal([]byte(text), &file) // npm runs nothing of a broken one
	var recipes []recipe
	for _, name := range slices.Sorted(maps.Keys(file.Scripts)) {
		word := strings.ToLower(name)
		group, _, _ := strings.Cut(word, ":")
		words := []string{word, strings.TrimPrefix(word, "pre"), strings.TrimPrefix(word, "post"), group + ":*"}
		if slices.Contains(words, "test") {
			words = append(words, "t")
		}
		recipes = append(recipes, recipe{file.Scripts[name], words})
	}
	return recipes
}

var (
	makeVariable = regexp.MustCompile(`^(?:export +)?([\w-]+)\s*[:?+!]*=(.*)`)
	makeTarget   = regexp.MustCompile(`^([^\s#:][^#:]*):+([^;]*);?(.*)`)
	makeInclude  = regexp.MustCompile(`^-?(?:include|import) +(.*)`)
)

// makeRules reads a Makefile or a justfile, loosely. What a rule depends on, and a
// variable's value, become a comment, whose words lead on to other recipes.
func makeRules(text string) []recipe {
	var recipes []recipe
	hasDefault := false
	for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", " ")) {
		variable := makeVariable.FindStringSubmatch(line)
		target := makeTarget.FindStringSubmatch(line)
		include := makeInclude.FindStringSubmatch(line)
		switch {
		case variable != nil:
			recipes = append(recipes, recipe{"# " + variable[2] + "\n", []string{strings.ToLower(variable[1])}})
		case include != nil:
			recipes = append(recipes, recipe{code: "$_ " + include[1] + "\n"})
		case target != nil:
			r := recipe{"# " + strings.TrimSpace(target[2]) + "\n" + target[3] + "\n", strings.Fields(strings.ToLower(target[1]))}
			for i, word := range r.words {
				r.words[i] = path.Base(strings.TrimPrefix(word, "@"))
			}
			if !hasDefault && line[0] != '.' {
				hasDefault = true
				r.words = nil
			}
			recipes = append(recipes, r)
		case len(recipes) > 0 && strings.IndexAny(line, " \t") == 0:
			recipes[len(recipes)-1].code += strings.ReplaceAll(strings.TrimLeft(line, " \t@+-"), "$$", "$")
		}
	}
	return recipes
}
