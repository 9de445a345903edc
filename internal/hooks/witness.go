package hooks

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// NotLoaded is why a run is refused whose CLI calls no hook.
const NotLoaded = "the CLI did not load our hooks, so no rule would hold: " +
	"use the pinned CLI, and check that the image has nothing of its own in /etc/claude-code"

// Issued notes a tool call in the model's answer, before the CLI gets it.
func (h *Hooks) Issued(id, tool string) { h.calls.issue(id, tool) }

// Request checks a request on its way to the model, which must be valid JSON,
// and returns it as it may be sent. After an error the run is ending.
func (h *Hooks) Request(body []byte) ([]byte, error) {
	// Without tools a request can cause no call. The CLI sends some while it starts.
	if !h.Loaded() && len(jsonedit.Get(body, "tools")) > len("[]") {
		h.End(record.Refused, NotLoaded)
		return nil, errors.New(NotLoaded)
	}
	// Only the last answer of the model and what follows it are news.
	var news [][]byte
	for _, message := range jsonedit.Members(jsonedit.Get(body, "messages")) {
		if jsonedit.String(jsonedit.Get(message, "role")) == "assistant" {
			news = news[:0]
		}
		news = append(news, message)
	}
	for _, message := range news {
		if err := h.Witness(message); err != nil {
			return nil, err
		}
	}
	return h.Redactor.Request(h.amend(body)), nil
}

// Witness reads the tool calls and results in one message of the conversation.
// The CLI's output shows results that no later request carries.
func (h *Hooks) Witness(message []byte) error {
	for _, block := range jsonedit.Members(jsonedit.Get(message, "content")) {
		switch jsonedit.String(jsonedit.Get(block, "type")) {
		case "tool_use":
			input := jsonedit.Get(block, "input")
			h.calls.update(jsonedit.String(jsonedit.Get(block, "id")), func(c *call) {
				if !c.seen && !c.settled {
					c.subject = claude.Subject(input)
					c.rule = h.judge(claude.HookInput{Tool: c.tool, Input: input, Cwd: pathrule.Workdir})
				}
			})
		case "tool_result":
			if err := h.settle(block); err != nil {
				h.End(record.PolicyViolation, err.Error())
				return err
			}
		}
	}
	return nil
}

func (h *Hooks) settle(result []byte) error {
	id := jsonedit.String(jsonedit.Get(result, "tool_use_id"))
	failed, failure := string(jsonedit.Get(result, "is_error")) == "true", ""
	if failed {
		failure = claude.Text(jsonedit.Get(result, "content"))
	}
	e := record.Event{Reason: failure}.Redacted(h.Redactor.Text)

	// The gateway and the CLI's output report the same result at about the same
	// time, and the request must wait for any amendment that the first one makes.
	h.settling.Lock()
	defer h.settling.Unlock()
	c, ok := h.calls.settle(id, e.Reason)
	if !ok {
		return nil
	}
	if !c.seen {
		h.Audit(c.event(record.KindToolCall))
	}
	ran := claude.Ran(failed, failure)
	switch {
	case ran && !c.seen:
		return fmt.Errorf("the tool %s ran and no hook saw it, so the rules did not hold", c.tool)
	case ran && c.forbidden:
		return fmt.Errorf("the tool %s ran although a hook had denied it", c.tool)
	case !c.seen && c.rule.decision == record.Deny:
		// The CLI has refused this before any hook, and told the model nothing of use.
		h.calls.amend(id, c.rule.reason)
		h.note(&c, c.rule)
	case claude.CommandDeniedByPath(failure):
		r := h.deniedByCLI(c, failure)
		h.calls.amend(id, r.reason)
		h.note(&c, r)
	case claude.DeniedByPath(failure):
		h.note(&c, deny(byCLI, strings.NewReplacer("<tool_use_error>", "", "</tool_use_error>", "").Replace(failure)))
	case !c.denied:
		done := c.event(record.KindToolResult)
		done.Failed, done.Reason = failed, e.Reason
		h.Audit(done)
	}
	return nil
}

// DeniedByCLI notes that the CLI itself denied a call, as some modes do. With no
// reason, the call's result is taken as that.
func (h *Hooks) DeniedByCLI(id, reason string) {
	h.settling.Lock()
	defer h.settling.Unlock()
	if c, ok := h.calls.get(id); ok {
		h.note(&c, h.deniedByCLI(c, cmp.Or(reason, c.failure, "The CLI denied this call.")))
	}
}

// amend replaces the results that the model is not to get as the CLI gave them.
// Each later request carries them again.
func (h *Hooks) amend(body []byte) []byte {
	h.calls.mu.Lock()
	amended := h.calls.amended
	h.calls.mu.Unlock()
	if !amended {
		return body
	}
	return jsonedit.Edit(body, "messages", func(messages []byte) []byte {
		return jsonedit.Map(messages, func(_ string, message []byte) []byte { return h.Amended(message) })
	})
}

// Amended returns one message of the conversation as the model is to get it.
func (h *Hooks) Amended(message []byte) []byte {
	amendBlock := func(_ string, block []byte) []byte {
		c, _ := h.calls.get(jsonedit.String(jsonedit.Get(block, "tool_use_id")))
		if c.amendment == "" {
			return block
		}
		return jsonedit.Edit(block, "content", func([]byte) []byte { return jsonedit.Quote(c.amendment) })
	}
	return jsonedit.Edit(message, "content", func(blocks []byte) []byte { return jsonedit.Map(blocks, amendBlock) })
}
