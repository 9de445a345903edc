package redact

import (
	"regexp"

	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// maxNesting is how deep lists and blocks lie in each other: a tool result holds
// a document, whose source holds text. It keeps the cost of a hostile request linear.
const maxNesting = 12

// Request redacts the prompts and tool results in a request to the Messages
// API, which must be valid JSON. What the model wrote itself, images and PDFs
// keep their bytes: the API checks a thinking block against its signature.
func (r *Redactor) Request(body []byte) []byte {
	return jsonedit.Map(body, func(key string, value []byte) []byte {
		switch {
		case key == "messages" && jsonedit.IsArray(value):
			return jsonedit.Map(value, r.message)
		case key == "messages", key == "system":
			return r.content(value, maxNesting)
		}
		return value
	})
}

func (r *Redactor) message(_ string, message []byte) []byte {
	if jsonedit.String(jsonedit.Get(message, "role")) == "assistant" {
		return message
	}
	return r.content(message, maxNesting)
}

// content redacts a string, a block or a list, wherever each of them stands: an
// endpoint may take shapes that the API's types do not have.
func (r *Redactor) content(content []byte, depth int) []byte {
	switch {
	case jsonedit.IsString(content):
		return jsonedit.MapString(content, r.Text)
	case depth == 0:
		return r.Values(content)
	}
	return jsonedit.Map(content, func(key string, value []byte) []byte {
		switch key {
		case "", "content", "source":
			return r.content(value, depth-1)
		case "text", "title", "context":
			return r.Values(value)
		case "data":
			if jsonedit.String(jsonedit.Get(content, "type")) == "text" {
				return r.Values(value)
			}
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
