package hooks

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// readFiles prints the start of each regular file among its arguments. It runs
// in the sandbox, where no symlink leads to the host, and needs only bash.
const readFiles = `LC_ALL=C
for file; do
	if [ -f "$file" ] && [ -r "$file" ]; then IFS= read -r -N 4194304 text <"$file"; printf '%s\n' "$text"; fi
done`

// How many words of a command are tried as file names, how long, and in how many directories.
const maxFiles, maxName, maxDirs = 256, 1024, 4

// guardMasks denies a call that would save a mask in a file that holds the data
// which the mask stands for. The model has only seen the mask, so a file that it
// writes back whole would lose that data.
func (h *Hooks) guardMasks(ctx context.Context, in claude.HookInput) ruling {
	written, files := writes(in)
	if len(files) == 0 || !h.Redactor.MayHoldMask(written) {
		return ruling{}
	}
	for i, file := range files {
		files[i] = within(in.Cwd, file)
	}
	content := text.NewHead(maxEvent)
	code, err := h.Sandbox(ctx, Command{Args: Bash(readFiles, files...), Stdout: content})
	if err == nil && code != 0 {
		err = fmt.Errorf("exit code %d", code)
	}
	if err != nil {
		return deny(byRedaction, fmt.Sprintf("This call may hold a mask, and the file could not be checked: %v", err))
	}
	mask := h.Redactor.MaskOver(content.String(), written)
	if mask == "" {
		return ruling{}
	}
	return deny(byRedaction, fmt.Sprintf("%q is a mask that hides real data from you. The file holds the real data, "+
		"and this call could save the mask over it. Change only the other parts: use Edit on text without the mask, "+
		"or a command that does not spell it out.", mask))
}

// writes returns the text that a call may save, and the files that it may save it in.
func writes(in claude.HookInput) (text string, files []string) {
	switch in.Tool {
	case "Write", "Edit", "MultiEdit", "NotebookEdit":
		jsonedit.MapStrings(in.Input, func(key, value string) string {
			switch key {
			case "file_path", "notebook_path":
				files = append(files, value)
			case "content", "new_string", "new_source":
				text += value + "\n"
			}
			return value
		})
	case "Bash", "Monitor":
		text = jsonedit.String(jsonedit.Get(in.Input, "command"))
		files = commandFiles(text)
	}
	return text, files
}

var (
	changesDir = regexp.MustCompile(`\b(?:cd|pushd)\s+("[^"\n]+"|'[^'\n]+'|[^\s;&|)]+)`)
	spacedName = []*regexp.Regexp{regexp.MustCompile(`"([^"\n]* [^"\n]*)"`), regexp.MustCompile(`'([^'\n]* [^'\n]*)'`)}
)

// commandFiles is fileWords, with quoted names that hold a space, and with each
// name also in the directories to which the command changes.
func commandFiles(command string) []string {
	names := fileWords(command)
	for _, quoted := range spacedName {
		for _, match := range quoted.FindAllStringSubmatch(command, maxFiles/4) {
			if len(match[1]) < maxName && !strings.Contains(match[1], "\x00") {
				names = append(names, match[1])
			}
		}
	}
	files, dir := names, ""
	for _, match := range changesDir.FindAllStringSubmatch(command, maxDirs) {
		if dir = within(dir, strings.Trim(match[1], `"'`)); len(dir) >= maxName || strings.Contains(dir, "\x00") {
			break
		}
		for _, name := range names {
			files = append(files, within(dir, name))
		}
	}
	return files
}

func within(dir, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join(dir, name)
}

// fileWords returns the words of a command that could name a file. Those inside
// quotes count too, as in python3 -c "open('x', 'w')".
func fileWords(command string) (names []string) {
	for name := range strings.FieldsFuncSeq(command, func(r rune) bool { return strings.ContainsRune(" \t\n\x00'\"<>|&;(),=", r) }) {
		if len(names) < maxFiles && len(name) < maxName && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
