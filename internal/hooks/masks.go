package hooks

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/text"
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
func (h *Hooks) guardMasks(ctx context.Context, call Call) Ruling {
	written := cmp.Or(call.Command, call.Content)
	if written == "" || !h.Redactor.MayHoldMask(written) {
		return Ruling{}
	}
	files := []string{call.Path}
	if call.IsCommand() {
		files = commandFiles(call.Command)
	}
	for i, file := range files {
		files[i] = within(call.Cwd, file)
	}
	content := text.NewHead(MaxEvent)
	code, err := h.Sandbox(ctx, Command{Args: Bash(readFiles, files...), Stdout: content})
	if err == nil && code != 0 {
		err = fmt.Errorf("exit code %d", code)
	}
	if err != nil {
		return deny(byRedaction, fmt.Sprintf("This call may hold a mask, and the file could not be checked: %v", err))
	}
	mask := h.Redactor.MaskOver(content.String(), written)
	if mask == "" {
		return Ruling{}
	}
	return deny(byRedaction, fmt.Sprintf("%q is a mask that hides real data from you. The file holds the real data, "+
		"and this call could save the mask over it. Change only the other parts: use Edit on text without the mask, "+
		"or a command that does not spell it out.", mask))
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
