package claude

import (
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// CheckRequest shows the hooks a request on its way to the model, which must be
// valid JSON, and returns it as it may be sent. After an error the run is ending.
func CheckRequest(h *hooks.Hooks, body []byte) ([]byte, error) {
	// Without tools a request can cause no call. The CLI sends some while it starts.
	if !h.Loaded() && len(jsonedit.Get(body, "tools")) > len("[]") {
		if err := h.RequireLoaded(); err != nil {
			return nil, err
		}
	}
	// Only the last answer of the model and what follows it are news.
	var news [][]byte
	for _, message := range jsonedit.Members(jsonedit.Get(body, "messages")) {
		if member(message, "role") == "assistant" {
			news = news[:0]
		}
		news = append(news, message)
	}
	for _, message := range news {
		if err := showCalls(h, message); err != nil {
			return nil, err
		}
	}
	// Each later request carries the results again.
	if h.Amends() {
		body = jsonedit.Edit(body, "messages", func(messages []byte) []byte {
			return jsonedit.Map(messages, func(_ string, message []byte) []byte { return amend(h, message) })
		})
	}
	return h.Redactor.Request(body), nil
}

// CleanEntry returns an entry of a conversation as the model got it, so that
// resuming shows the model nothing that a hook or a redaction withheld.
func CleanEntry(h *hooks.Hooks, entry []byte) []byte {
	amended := jsonedit.Edit(entry, "message", func(message []byte) []byte { return amend(h, message) })
	return redactMessage(h.Redactor, amended)
}

// showCalls tells the hooks of the tool calls and results in one message of the conversation.
func showCalls(h *hooks.Hooks, message []byte) error {
	for _, block := range jsonedit.Members(jsonedit.Get(message, "content")) {
		switch member(block, "type") {
		case "tool_use":
			call := ReadCall(member(block, "name"), jsonedit.Get(block, "input"))
			call.ID = member(block, "id")
			h.Describe(call)
		case "tool_result":
			result := hooks.Result{ID: member(block, "tool_use_id"), Outcome: hooks.Ran}
			if string(jsonedit.Get(block, "is_error")) == "true" {
				result = readFailure(result.ID, contentText(block))
			}
			if err := h.Finished(result); err != nil {
				return err
			}
		}
	}
	return nil
}

// readFailure tells from an error's words whether the tool did its work. The CLI
// answers a call that it finds invalid or denied with an error, and asks no hook.
func readFailure(id, text string) hooks.Result {
	const openTag, closeTag = "<tool_use_error>", "</tool_use_error>"
	result := hooks.Result{ID: id, Outcome: hooks.NotRun, Failed: true, Failure: text}
	switch {
	case strings.HasPrefix(text, "Exit code "):
		result.Outcome = hooks.Ran
	case strings.HasPrefix(text, "Permission to use Bash with command ") && strings.HasSuffix(text, " has been denied."),
		strings.HasSuffix(text, " was blocked by a deny rule."):
		result.Outcome = hooks.CommandDenied
	case strings.HasPrefix(text, openTag) &&
		(strings.Contains(text, "denied by your permission settings") || strings.Contains(text, "deny rule")):
		result.Outcome = hooks.FileDenied
		result.Failure = strings.NewReplacer(openTag, "", closeTag, "").Replace(text)
	}
	return result
}

// amend replaces the results in a message that the model is not to get as the CLI gave them.
func amend(h *hooks.Hooks, message []byte) []byte {
	amendBlock := func(_ string, block []byte) []byte {
		if text := h.Amendment(member(block, "tool_use_id")); text != "" {
			return replace(block, "content", jsonedit.Quote(text))
		}
		return block
	}
	return jsonedit.Edit(message, "content", func(blocks []byte) []byte { return jsonedit.Map(blocks, amendBlock) })
}

// contentText returns the text of a message or a tool result, whose content is a string or a list of blocks.
func contentText(message []byte) string {
	content := jsonedit.Get(message, "content")
	if jsonedit.IsString(content) {
		return jsonedit.String(content)
	}
	var texts []string
	for _, block := range jsonedit.Members(content) {
		if text := member(block, "text"); text != "" {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n")
}

// member returns the text of an object's member.
func member(object []byte, name string) string { return jsonedit.String(jsonedit.Get(object, name)) }

// replace gives an object's member another value, if it has that member.
func replace(object []byte, name string, value []byte) []byte {
	return jsonedit.Edit(object, name, func([]byte) []byte { return value })
}
