package hooks

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// readFiles prints the start of each regular file among its arguments. It runs
// in the sandbox, where no symlink leads to the host, and needs only bash.
const readFiles = `LC_ALL=C
for file; do
	if [ -f "$file" ] && [ -r "$file" ]; then IFS= read -r -N 4194304 text <"$file"; printf '%s\n' "$text"; fi
done`

// How many paths are tried for one command, and how long each may be.
const (
	maxFiles = 1024
	maxName  = 1024
)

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

// commandFiles returns the files that a command may write. Words inside quotes
// count too, as in python3 -c "open('x', 'w')".
func commandFiles(command string) []string {
	scan := rules.Scan(command, rules.Shell{Dirs: []string{"."}})
	var names []string
	for _, name := range scan.Named {
		names = append(names, name.Text)
	}
	var files []string
	for _, name := range append(names, rules.Words(command)...) {
		for _, file := range scan.Paths(name) {
			if len(files) == maxFiles {
				return files
			}
			if len(file) < maxName && !strings.Contains(file, "\x00") && !slices.Contains(files, file) {
				files = append(files, file)
			}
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
