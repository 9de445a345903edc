package redact

import (
	"regexp"

	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// maxNesting is how deep blocks lie in blocks: a tool result holds a document,
// whose source holds text. It keeps the cost of a hostile request linear.
const maxNesting = 6

// Request redacts the prompts and tool results in a request to the Messages
// API, which must be valid JSON. What the model wrote itself, images and PDFs
// keep their bytes: the API checks a thinking block against its signature.
func (r *Redactor) Request(body []byte) []byte {
	return jsonedit.Map(body, func(key string, value []byte) []byte {
		switch key {
		case "system":
			return r.content(value, maxNesting)
		case "messages":
			return jsonedit.Map(value, r.message)
		}
		return value
	})
}

func (r *Redactor) message(_ string, message []byte) []byte {
	if jsonedit.String(jsonedit.Get(message, "role")) == "assistant" {
		return message
	}
	return r.block(message, maxNesting)
}

// content redacts a string or a list of blocks.
func (r *Redactor) content(value []byte, depth int) []byte {
	if jsonedit.IsString(value) {
		return jsonedit.MapString(value, r.Text)
	}
	return jsonedit.Map(value, func(_ string, block []byte) []byte { return r.block(block, depth) })
}

func (r *Redactor) block(block []byte, depth int) []byte {
	if depth == 0 {
		return r.Values(block)
	}
	isText := jsonedit.String(jsonedit.Get(block, "type")) == "text"
	return jsonedit.Map(block, func(key string, value []byte) []byte {
		switch {
		case key == "content":
			return r.content(value, depth-1)
		case key == "source" && !jsonedit.IsString(value):
			return r.block(value, depth-1)
		case key == "text", key == "title", key == "context", key == "source", key == "data" && isText:
			return jsonedit.MapString(value, r.Text)
		}
		return value
	})
}

// Values redacts every string value of a valid JSON document.
func (r *Redactor) Values(document []byte) []byte {
	return jsonedit.MapStrings(document, func(_, text string) string { return r.Text(text) })
}

var (
	identifier = regexp.MustCompile(`^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(toolu|srvtoolu|msg|req)_\w+)$`)
	idKey      = regexp.MustCompile(`^(id|.*[uU]uid|(session|request|tool_use|parent_tool_use)_id|sessionId)$`)
	// How PNG, JPEG, GIF, WebP and PDF files begin in base64.
	encodedFile = regexp.MustCompile(`^(iVBORw0KGg|/9j/|R0lGOD|UklGR|JVBERi0)`)
)

// Message redacts a message of the CLI, which must be valid JSON. It is Values,
// but spares the ids that tie messages together, signatures and encoded images.
func (r *Redactor) Message(message []byte) []byte {
	byModel := jsonedit.String(jsonedit.Get(message, "type")) == "assistant"
	return jsonedit.MapStrings(message, func(key, text string) string {
		if key == "signature" && byModel || (key == "data" || key == "base64") && encodedFile.MatchString(text) {
			return text
		}
		redacted := r.Text(text)
		if redacted != text && idKey.MatchString(key) && identifier.MatchString(text) {
			return text
		}
		return redacted
	})
}
