package redact

import (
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
