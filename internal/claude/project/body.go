package project

import (
	"errors"
	"path"
	"strings"
)

// The CLI fills in a skill's arguments, and then runs each !`line` and ```! block
// with no hook asked. Its setting against that spares managed skills, as ours
// are. A placeholder may be filled with nothing, a space or a backtick.
const filled = `(\$ARGUMENTS(\[\d+\])?|\$\d+|\$\{\w+\}|[\p{Cf}\x{FFFE}\x{FFFF}])`

var (
	beforeBlock  = lazy("(```|" + filled + "`{0,2})$")
	beforeInline = lazy(`(^|[^!-~])$`)
	afterInline  = lazy("^(`|" + filled + ")")
	attachment   = lazy(`(^|[^!-~])@"?[^\s"#]+`)
	// mayBeFile leaves out "@/components", which is how front ends spell an import.
	mayBeFile = lazy(`^(~|\.\.?)/|^/(\.|/|(workspace|home|tmp|etc|proc|dev|usr|opt|var)\b)|^"|\$|\.md\b`)
)

// withoutShell puts a backslash before each "!" that could start a shell line.
func withoutShell(body string) string {
	pieces := strings.Split(body, "!")
	for i, after := range pieces[1:] {
		before := pieces[i]
		if beforeBlock().MatchString(before) || beforeInline().MatchString(before) && afterInline().MatchString(after) {
			pieces[i] += `\`
		}
	}
	return strings.Join(pieces, "!")
}

// withoutAttachments puts a backslash before each "@path", whose file the CLI
// would send to the model with no hook asked. Code samples keep their decorators.
func (w workdir) withoutAttachments(body string) string {
	return attachment().ReplaceAllStringFunc(body, func(match string) string {
		before, written, _ := strings.Cut(match, "@")
		name := strings.TrimRight(strings.TrimPrefix(written, `"`), ".,;:!?)")
		_, _, err := w.resolve(name)
		isFile := name != "" && !path.IsAbs(name) && !errors.Is(err, errMissing)
		if isFile || mayBeFile().MatchString(written) {
			return before + `\@` + written
		}
		return match
	})
}
