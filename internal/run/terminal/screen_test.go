package terminal

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

func shown(pieces ...string) string {
	var out strings.Builder
	screen := NewScreen(&out)
	for _, piece := range pieces {
		_, _ = screen.Write([]byte(piece))
	}
	return out.String()
}

func TestScreenKeepsWhatDraws(t *testing.T) {
	for _, text := range []string{
		"plain\r\n\ttext\b\a", "naïve 世界 🙂 \uFFFD", "\x1b[1;38;2;10;20;30mred\x1b[0m", "\x1b[?1049h\x1b[2J\x1b[3;4H",
		"\x1b7\x1b(0q\x1b(B\x1b8", "\x1b[6n\x1b[c", "\x1b]11;?\a",
	} {
		assert.Equal(t, text, shown(text))
	}
}

func TestScreenDropsWhatReachesFurther(t *testing.T) {
	for name, sequence := range map[string]string{
		"clipboard":      "\x1b]52;c;aGk=\a",
		"clipboard read": "\x1b]52;c;?\x1b\\",
		"title":          "\x1b]0;title\a",
		"screen's title": "\x1bktitle\x1b\\",
		"title as input": "\x1b[21t",
		"file":           "\x1b]1337;File=name=eA==:aGk=\a",
		"kitty's file":   "\x1b_Gt=f;L2V0Yw==\x1b\\",
		"tmux":           "\x1bPtmux;\x1b\x1b]52;c;aGk=\a",
		"printer":        "\x1b[5i",
		"answerback":     "\x05",
		"short form":     "\u009d\u009c",
		"overlong":       "\x1b[" + strings.Repeat("1;", 1000) + "m",
	} {
		assert.Equal(t, "ab", shown("a"+sequence+"b"), name)
	}
	assert.Equal(t, "next", shown("\x1b]never ended\nnext"))
	assert.Equal(t, "\r]52;c;x\a", shown("\x1b\r]52;c;x\a"), "a terminal would go on with the sequence after the control")
}

func TestResetTakesBackOnlyWhatIsLeftOn(t *testing.T) {
	for written, want := range map[string]string{
		"text \x1b[31mred\x1b[0m":    "",
		"\x1b[?1049h\x1b[?1049l":     "",
		"\x1b[?25l\x1b[?1000;2004h":  "\x1b[?1000l\x1b[?2004l\x1b[?25h",
		"\x1b[?1049h\x1b[>1u\x1b[8m": "\x1b[0m\x1b[<99u\x1b[?1049l",
		"\x1b=\x1b(0\x1b[>4;2m\x0e":  "\x0f\x1b(B\x1b>\x1b[>4m",
		"\x1b[2;5r\x1b[5 q\x1b[?25h": "\x1b7\x1b[r\x1b8\x1b[0 q",
	} {
		var out strings.Builder
		screen := NewScreen(&out)
		_, _ = screen.Write([]byte(written))
		screen.Reset()
		assert.Equal(t, written+want, out.String())
	}
}

func TestScreenProperties(t *testing.T) {
	allowed := regexp.MustCompile(`\x1b(\[[ -?]*[@-hj-su-~]|\]1[01];\?\a|[ -/][0-~]|[0-OQ-WYZ\\` + "`" + `-jl-~])`)
	atoms := rapid.SampledFrom([]string{
		"\x1b", "[", "]", "P", "\\", "\a", "\n", "\r", "52;", "11;?", "21", "t", "m", " ", "(", "\xc2", "\x9d", "é", "\xe4\xb8",
	})
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(atoms).Draw(t, "pieces")
		out := shown(pieces...)
		assert.Equal(t, shown(strings.Join(pieces, "")), out, "how the stream is cut does not matter")
		assert.Equal(t, out, shown(out))
		assert.True(t, utf8.ValidString(out))
		assert.NotRegexp(t, `[\x1b\x{80}-\x{9f}]`, allowed.ReplaceAllString(out, ""))
	})
}
