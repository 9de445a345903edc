package claude

import (
	"regexp"

	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

var (
	identifier = regexp.MustCompile(`^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(toolu|srvtoolu|msg|req)_\w+)$`)
	idKey      = regexp.MustCompile(`^(id|.*[uU]uid|(session|request|tool_use|parent_tool_use)_id|sessionId)$`)
	// How PNG, JPEG, GIF, WebP and PDF files begin in base64.
	encodedFile = regexp.MustCompile(`^(iVBORw0KGg|/9j/|R0lGOD|UklGR|JVBERi0)`)
)

// redactMessage redacts a message of the CLI, which must be valid JSON. It spares
// the ids that tie messages together, signatures and encoded images.
func redactMessage(r *redact.Redactor, message []byte) []byte {
	byModel := member(message, "type") == "assistant"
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
