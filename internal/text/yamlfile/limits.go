package yamlfile

import (
	"bytes"
	"fmt"
	"strings"
)

const (
	// MaxItems is the most items in one list or mapping.
	MaxItems = 100_000
	// maxValues leaves room for MaxItems tasks that each set every key.
	maxValues = 30 * MaxItems
	// Past the first two lists' worth, a value needs this many bytes of the file. The shortest tasks have six.
	bytesPerValue = 5
	maxDepth      = 32

	// plainText stands for any byte that has no meaning where it is.
	plainText = 'a'

	fixDepth = "flatten it: no valid file is nested that deep"
	fixSize  = "split it into several files"
)

// checkLimits refuses a document with too many items or levels. The parser has no
// such limit, and spends hundreds of bytes and microseconds on each item.
//
// It knows only enough of YAML, and so of JSON, to pass over text and comments:
// an item is a line outside brackets, or what a bracket or a comma in one starts.
func checkLimits(text []byte) *Problem {
	c := counter{text: text}
	for c.at < len(text) && c.problem == nil {
		c.line()
	}
	return c.problem
}

type counter struct {
	text []byte
	at   int
	// open has the lists and mappings around at. The last of them, as many as brackets, are in brackets.
	open     []collection
	brackets int
	values   int
	problem  *Problem
}

type collection struct {
	// level is twice the indentation, plus one for a list, whose dashes may stand right below its key.
	level int
	items int
}

// line reads up to the next line break outside quotes, and any block of text that this line starts.
func (c *counter) line() {
	indent := c.indentation()
	c.at += indent
	// previous is the last byte but blanks and breaks. After most, a quote or a bracket is plain text.
	previous := byte(',')
	for first := true; c.at < len(c.text) && c.problem == nil; c.at++ {
		b := c.text[c.at]
		switch {
		case b == '\n' || b == '\r':
			c.at++
			return
		case b == ' ' || b == '\t':
			continue
		case b == '#' && (first || c.text[c.at-1] == ' '):
			c.skipLine()
			return
		case first && c.brackets == 0:
			c.blockItem(indent)
		}
		if (b == '|' || b == '>') && c.brackets == 0 && strings.IndexByte(":-", previous) >= 0 {
			c.skipBlock(indent)
			return
		}
		previous = c.token(b, previous)
		first = false
	}
}

// token takes in the byte b at c.at, and returns what is to count as the previous one.
func (c *counter) token(b, previous byte) byte {
	startsValue := strings.IndexByte("[{,:-", previous) >= 0
	switch {
	case startsValue && (b == '"' || b == '\''):
		c.skipQuoted(b)
	case startsValue && (b == '&' || b == '!'): // an anchor or a tag, before the value itself
		c.skipName()
		return previous
	case startsValue && (b == '[' || b == '{'):
		c.brackets++
		c.enter(0)
		c.item()
	case c.brackets == 0:
		if !c.isIndicator(startsValue) {
			return plainText
		}
	case b == ',':
		if !c.isTrailingComma() {
			c.item()
		}
	case b == ']' || b == '}':
		c.brackets--
		c.open = c.open[:len(c.open)-1]
	}
	return b
}

// isIndicator reports whether a value follows outside brackets: after ": ", or
// after "- " where a value could start itself, as it can after "--- ".
func (c *counter) isIndicator(startsValue bool) bool {
	rest := c.text[c.at:]
	if rest[0] == '-' && startsValue {
		rest = bytes.TrimLeft(rest[:min(len(rest), len("--- "))], "-")
	} else if rest[0] == ':' {
		rest = rest[1:]
	}
	return len(rest) == 0 || rest[0] <= ' '
}

func (c *counter) isTrailingComma() bool {
	rest := bytes.TrimLeft(c.text[c.at+1:], " \r\n")
	return len(rest) > 0 && (rest[0] == ']' || rest[0] == '}')
}

// skipName stops at the last byte of an anchor or a tag.
func (c *counter) skipName() {
	for c.at+1 < len(c.text) && c.text[c.at+1] > ' ' && strings.IndexByte(",]}", c.text[c.at+1]) < 0 {
		c.at++
	}
}

func (c *counter) blockItem(indent int) {
	level := 2 * indent
	if c.text[c.at] == '-' {
		level++
	}
	for len(c.open) > 0 && c.open[len(c.open)-1].level > level {
		c.open = c.open[:len(c.open)-1]
	}
	if len(c.open) == 0 || c.open[len(c.open)-1].level < level {
		c.enter(level)
	}
	c.item()
}

func (c *counter) enter(level int) {
	c.open = append(c.open, collection{level: level})
	if len(c.open) > maxDepth {
		c.fail(fixDepth, "the max depth of %d levels is exceeded", maxDepth)
	}
}

func (c *counter) item() {
	current := &c.open[len(c.open)-1]
	current.items++
	c.values++
	forSize := 2*MaxItems + c.at/bytesPerValue
	switch {
	case current.items > MaxItems:
		c.fail(fixSize, "a list or mapping has more than the limit of %d items", MaxItems)
	case c.values > maxValues:
		c.fail(fixSize, "the file has more than the limit of %d values", maxValues)
	case c.values > forSize:
		c.fail(fixSize, "the file has more than the limit of %d values for its size so far", forSize)
	}
}

func (c *counter) fail(fix, format string, limit int) {
	line := 1 + bytes.Count(c.text[:c.at], []byte("\n"))
	c.problem = &Problem{Line: line, Message: fmt.Sprintf(format, limit), Fix: fix}
}

func (c *counter) indentation() int {
	rest := c.text[c.at:]
	return len(rest) - len(bytes.TrimLeft(rest, " "))
}

func (c *counter) skipLine() {
	for c.at < len(c.text) && c.text[c.at] != '\n' && c.text[c.at] != '\r' {
		c.at++
	}
	c.at++
}

// skipBlock passes over the lines after "|" or ">": those that are empty or indented further.
func (c *counter) skipBlock(indent int) {
	for c.skipLine(); c.at < len(c.text); c.skipLine() {
		spaces := c.indentation()
		if next := c.at + spaces; spaces <= indent && next < len(c.text) && c.text[next] > ' ' {
			return
		}
	}
}

// skipQuoted stops at the closing quote.
func (c *counter) skipQuoted(quote byte) {
	for c.at++; c.at < len(c.text); c.at++ {
		b := c.text[c.at]
		doubled := b == '\'' && c.at+1 < len(c.text) && c.text[c.at+1] == '\''
		switch {
		case quote == '"' && b == '\\', quote == '\'' && doubled:
			c.at++
		case b == quote:
			return
		}
	}
}
