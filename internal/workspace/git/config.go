package git

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
)

// A Setting is one line of git's configuration. Git spells the first and last
// part of Key in lower case.
type Setting struct {
	Key, Value string
	// File is where it was read, or "".
	File string
}

// Shape is the key with * in place of a subsection, as in remote.*.url.
func (s Setting) Shape() string {
	if section, subsection, name := s.split(); subsection != "" {
		return section + ".*." + name
	}
	return s.Key
}

// Subsection is the middle of the key, as origin in remote.origin.url, or "".
func (s Setting) Subsection() string {
	_, subsection, _ := s.split()
	return subsection
}

func (s Setting) split() (section, subsection, name string) {
	section, rest, _ := strings.Cut(s.Key, ".")
	if i := strings.LastIndexByte(rest, '.'); i >= 0 {
		return section, rest[:i], rest[i+1:]
	}
	return section, "", rest
}

// A Config is settings in the order read: the last of a key wins.
type Config []Setting

// Get returns the value of a key, or "".
func (c Config) Get(key string) string {
	for _, s := range slices.Backward(c) {
		if s.Key == key {
			return s.Value
		}
	}
	return ""
}

// IsTrue reports whether a boolean key is set to true.
func (c Config) IsTrue(key string) bool {
	return !slices.Contains([]string{"", "false", "no", "off", "0"}, strings.ToLower(c.Get(key)))
}

// String returns the text of a config file.
func (c Config) String() string {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	var text strings.Builder
	for _, s := range c {
		section, subsection, name := s.split()
		if subsection != "" {
			section += ` "` + quote(subsection) + `"`
		}
		fmt.Fprintf(&text, "[%s]\n\t%s = \"%s\"\n", section, name, quote(s.Value))
	}
	return text.String()
}

// UserConfig returns every setting that the user's own git sees in d, which
// need not exist.
func (d Dir) UserConfig(ctx context.Context) (Config, error) {
	cmd := d.Command(ctx, "config", "--list", "-z", "--show-origin")
	cmd.Env = append(cmd.Env, "GIT_CONFIG_NOSYSTEM=0")
	for _, name := range []string{
		"HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM",
	} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	var out strings.Builder
	cmd.Stdout = &out
	if err := Wait(cmd, "config"); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(ParseList(out.String()), func(s Setting) bool { return s.File == "" }), nil
}

// ParseConfig reads the text of a config file as data: includes are not followed.
func ParseConfig(ctx context.Context, text string) (Config, error) {
	out, err := Dir(os.DevNull).Output(ctx, text, "config", "--file=-", "--no-includes", "--list", "-z", "--show-origin")
	return ParseList(out), err
}

// ParseList reads the output of `git config --list -z --show-origin`.
func ParseList(output string) Config {
	var config Config
	for fields := Fields(output); len(fields) >= 2; fields = fields[2:] {
		key, value, hasValue := strings.Cut(fields[1], "\n")
		if !hasValue {
			value = "true"
		}
		setting := Setting{Key: key, Value: value}
		if file, ok := strings.CutPrefix(fields[0], "file:"); ok {
			setting.File = file
		}
		config = append(config, setting)
	}
	return config
}

// ParseFilters reads the output of `git check-attr -z filter`, and returns the filter of each path that has one.
func ParseFilters(output string) map[string]string {
	filters := map[string]string{}
	for fields := strings.Split(output, "\x00"); len(fields) >= 3; fields = fields[3:] {
		if name := fields[2]; !slices.Contains([]string{"unspecified", "unset", "set", ""}, name) {
			filters[fields[0]] = name
		}
	}
	return filters
}
