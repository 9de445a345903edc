package repo

import (
	"context"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
)

// harmlessKeys can neither run a program, nor redirect git, nor hold a credential.
var harmlessKeys = []string{
	"core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase",
	"core.precomposeunicode", "core.symlinks", "core.autocrlf", "core.eol", "core.safecrlf", "core.quotepath",
	"core.whitespace", "core.sparsecheckout", "core.sparsecheckoutcone",
	"extensions.objectformat", "extensions.refstorage", "user.name", "user.email", "init.defaultbranch",
	"pull.rebase", "branch.*.merge", "remote.*.fetch", "remote.*.promisor", "remote.*.mirror",
	"remote.*.partialclonefilter", "submodule.active", "submodule.*.active",
}

// addressKeys are harmless once their address is.
var addressKeys = []string{"remote.*.url", "submodule.*.url", "branch.*.remote"}

func harmless(config git.Config) git.Config {
	var kept git.Config
	for _, s := range config {
		ok := slices.Contains(harmlessKeys, s.Shape())
		if slices.Contains(addressKeys, s.Shape()) {
			s.Value, ok = publicAddress(s.Value)
		}
		// A subsection may itself be an address, with a password in it.
		if ok && !strings.Contains(s.Key, "://") {
			kept = append(kept, git.Setting{Key: s.Key, Value: s.Value})
		}
	}
	return kept
}

// publicAddress removes the credentials from a remote's address. It refuses
// one that names a helper program, or that git could pass on as an option.
func publicAddress(address string) (string, bool) {
	if !strings.Contains(address, "://") {
		return address, !strings.Contains(address, "::") && !strings.HasPrefix(address, "-")
	}
	u, err := url.Parse(address)
	if err != nil || !slices.Contains([]string{"https", "http", "ssh", "git", "file"}, u.Scheme) {
		return "", false
	}
	user := u.User.Username()
	u.User = nil
	u.RawQuery = ""
	u.Fragment = ""
	if u.Scheme == "ssh" && user != "" {
		u.User = url.User(user)
	}
	return u.String(), !strings.HasPrefix(u.Host, "-") && !strings.HasPrefix(user, "-")
}

// commandKeys hold command lines that git runs in the work tree.
var commandKeys = []string{
	"core.fsmonitor", "core.editor", "core.pager", "core.sshcommand", "core.askpass", "core.gitproxy",
	"sequence.editor", "diff.external", "diff.*.command", "diff.*.textconv", "merge.*.driver",
	"filter.*.clean", "filter.*.smudge", "filter.*.process", "difftool.*.cmd", "mergetool.*.cmd",
	"gpg.program", "gpg.*.program", "credential.helper", "credential.*.helper", "hook.*.command",
}

// An Exposure is what the host's git reads or runs for one work tree, wherever
// it lives. Paths are absolute and need not exist.
type Exposure struct {
	// Dir is the work tree, where Commands run.
	Dir      string
	Paths    []string
	Secrets  []string
	Commands []string
}

// Exposure returns what the host's git acts on in this repository.
func (r *Repo) Exposure(workdir string) Exposure {
	e := exposure(filepath.Join(workdir, r.Path), r.settings)
	e.addHooks(filepath.Join(r.CommonDir, "hooks"))
	e.Secrets = append(e.Secrets, r.GitDir, r.CommonDir, filepath.Join(r.CommonDir, "config"))
	e.Secrets = append(e.Secrets, r.filterKeys(e.Dir)...)
	return e
}

// filterKeys returns the files that may hold a filter's key: the one that sets the filter up, and
// those that its commands name. A tracked file is no secret from the sandbox, and a program is no key.
func (r *Repo) filterKeys(workTree string) []string {
	isSeparator := func(c rune) bool { return strings.ContainsRune(" \t\n\"'`=:<>()|;&@,", c) }
	keys := map[string]bool{}
	for _, s := range r.settings {
		if !isFilterCommand(s) {
			continue
		}
		for _, word := range append(strings.FieldsFunc(s.Value, isSeparator), s.File) {
			file := filepath.Clean(from(workTree, expandHome(word)))
			if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 == 0 {
				keys[file] = true
			}
		}
	}
	for file := range keys {
		if name, inside := strings.CutPrefix(file, workTree+"/"); inside && !strings.HasPrefix(name, ".git/") && r.tracks(name) {
			delete(keys, file)
		}
	}
	return slices.Sorted(maps.Keys(keys))
}

func (r *Repo) tracks(name string) (found bool) {
	r.eachEntry(func(e entry) { found = found || e.path == name })
	return found
}

// UserExposure returns what the user's own configuration makes git act on in any repository at dir.
func UserExposure(ctx context.Context, dir string) (Exposure, error) {
	settings, err := git.Dir(os.DevNull).UserConfig(ctx)
	return exposure(dir, settings), err
}

func exposure(dir string, settings git.Config) Exposure {
	e := Exposure{Dir: dir}
	for _, s := range settings {
		if holdsSecret(s) {
			e.Secrets = append(e.Secrets, s.File)
		} else if !slices.Contains(e.Paths, s.File) {
			e.Paths = append(e.Paths, s.File)
		}
		switch shape := s.Shape(); {
		case s.Value == "":
		case shape == "include.path" || shape == "includeif.*.path":
			e.Paths = append(e.Paths, from(filepath.Dir(s.File), expandHome(s.Value)))
		case shape == "core.hookspath" || shape == "init.templatedir":
			e.addHooks(from(dir, expandHome(s.Value)))
		case strings.HasPrefix(shape, "credential.") && strings.HasPrefix(s.Value, "store "):
			words := strings.Fields(strings.ReplaceAll(s.Value, "=", " "))
			e.Secrets = append(e.Secrets, from(dir, expandHome(strings.Trim(words[len(words)-1], `"'`))))
		case slices.Contains(commandKeys, shape), strings.HasPrefix(shape, "alias.") && s.Value[0] == '!':
			e.Commands = append(e.Commands, strings.TrimPrefix(s.Value, "!"))
		}
	}
	return e
}

// addHooks adds each hook besides its directory, since it may be a link to a file elsewhere.
func (e *Exposure) addHooks(dir string) {
	e.Paths = append(e.Paths, dir)
	hooks, _ := os.ReadDir(dir) // the directory need not exist
	for _, hook := range hooks {
		if !strings.HasSuffix(hook.Name(), ".sample") {
			e.Paths = append(e.Paths, filepath.Join(dir, hook.Name()))
		}
	}
}

func holdsSecret(s git.Setting) bool {
	for _, text := range []string{s.Key, s.Value} {
		if _, rest, ok := strings.Cut(text, "http"); ok && strings.Contains(rest, "://") && strings.Contains(rest, "@") {
			return true
		}
	}
	return slices.ContainsFunc([]string{"extraheader", "token", "password", "smtppass"}, func(name string) bool {
		return strings.HasSuffix(s.Key, name)
	})
}
