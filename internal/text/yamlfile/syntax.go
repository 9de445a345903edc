package yamlfile

import (
	"bytes"
	"errors"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

const fixEncoding = "save the file as UTF-8"

func checkEncoding(text []byte) *Problem {
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return &Problem{number, "this is not UTF-8 text", fixEncoding}
		}
	}
	return nil
}

// syntaxFixes maps the start of a parser's message to what the author most likely has to do.
var syntaxFixes = []struct{ message, fix string }{
	{"exceeded max depth", fixDepth},
	{"unknown anchor", `put a value that starts with "*" in quotes`},
	{"did not find expected alphabetic", `put a value that starts with "*" or "&" in quotes`},
	{"found unknown escape", "use 'single quotes' around text with backslashes"},
	{"mapping values are not allowed", `check the indentation, and put a value that holds ": " in quotes`},
	{"did not find expected ','", "close the bracket, and put values that hold brackets or braces in quotes"},
	{"found unexpected end of stream", "close the quote"},
	{"could not find expected ':'", `write "key: value", with a space after the colon`},
	{"control characters", "remove the control character"},
}

func syntaxProblem(err error, text []byte) *Problem {
	problem := &Problem{1, "bad YAML: " + err.Error(), "check the indentation, and put text with punctuation in quotes"}
	cause, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return problem
	}
	problem.Message = "bad YAML: " + cause.Message
	problem.Line = cause.Mark.Line
	switch {
	case cause.Stage == yaml.ReaderStage:
		problem.Line = 1 + bytes.Count(text[:min(cause.Mark.Index, len(text))], []byte("\n"))
	case strings.Contains(cause.ContextMsg, "flow"), strings.Contains(cause.ContextMsg, "simple key"),
		strings.Contains(cause.Message, "end of stream"):
		// The parser notices an open bracket or quote only later. The mistake is where it opened.
		problem.Line = cause.ContextMark.Line
	}
	for _, known := range syntaxFixes {
		if strings.HasPrefix(cause.Message, known.message) {
			problem.Fix = known.fix
		}
	}
	switch line := lineAt(text, cause.Mark.Line); {
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		problem.Line = cause.Mark.Line
		problem.Fix = "indent with spaces, not tabs"
	case strings.HasPrefix(line, "```"):
		problem.Fix = "remove the Markdown fence around the text"
	}
	// Text copied from a web page has them, and the parser may stumble only on the next line.
	for _, number := range []int{cause.Mark.Line, cause.Mark.Line - 1} {
		if strings.ContainsRune(lineAt(text, number), '\u00a0') {
			problem.Line = number
			problem.Fix = "replace the no-break space (U+00A0) on this line with a plain one"
		}
	}
	return problem
}

func lineAt(text []byte, number int) string {
	for line := range bytes.Lines(text) {
		number--
		if number == 0 {
			return string(line)
		}
	}
	return ""
}
