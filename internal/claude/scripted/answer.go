package scripted

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
)

// object is a JSON object of the Messages API.
type object map[string]any

var errorTypes = map[int]string{
	http.StatusBadRequest:            "invalid_request_error",
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusTooManyRequests:       "rate_limit_error",
	529:                              "overloaded_error",
}

func writeError(w http.ResponseWriter, status int) {
	writeJSON(w, status, object{"type": "error", "error": object{
		"type":    cmp.Or(errorTypes[status], "api_error"),
		"message": fmt.Sprintf("the scripted model answers %d", status),
	}})
}

func writeJSON(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // a client that has left needs no answer
}

// part is one content block: whole, and as the start and deltas of a stream.
type part struct {
	whole, start object
	deltas       []object
}

func parts(step Step) []part {
	var all []part
	if step.Thinking != "" {
		const signature = "c2NyaXB0ZWQ="
		all = append(all, part{
			whole: object{"type": "thinking", "thinking": step.Thinking, "signature": signature},
			start: object{"type": "thinking", "thinking": "", "signature": ""},
			deltas: []object{
				{"type": "thinking_delta", "thinking": step.Thinking},
				{"type": "signature_delta", "signature": signature},
			},
		})
	}
	if step.Text != "" || len(step.Calls) == 0 {
		text := cmp.Or(step.Text, "Done.")
		first, rest := halves(text)
		all = append(all, part{
			whole:  object{"type": "text", "text": text},
			start:  object{"type": "text", "text": ""},
			deltas: []object{{"type": "text_delta", "text": first}, {"type": "text_delta", "text": rest}},
		})
	}
	for _, call := range step.Calls {
		id := "toolu_" + rand.Text()
		input := []byte("{}")
		if len(call.Input) > 0 {
			input, _ = json.Marshal(call.Input) // scripts hold only plain values
		}
		first, rest := halves(string(input))
		all = append(all, part{
			whole: object{"type": "tool_use", "id": id, "name": call.Tool, "input": json.RawMessage(input)},
			start: object{"type": "tool_use", "id": id, "name": call.Tool, "input": object{}},
			deltas: []object{
				{"type": "input_json_delta", "partial_json": first},
				{"type": "input_json_delta", "partial_json": rest},
			},
		})
	}
	return all
}

// halves splits text as the real API does: anywhere, also inside a word.
func halves(text string) (first, rest string) {
	runes := []rune(text)
	return string(runes[:len(runes)/2]), string(runes[len(runes)/2:])
}

func stopReason(step Step) string {
	if len(step.Calls) > 0 {
		return "tool_use"
	}
	return "end_turn"
}

func message(model string, step Step) object {
	var blocks []object
	for _, p := range parts(step) {
		blocks = append(blocks, p.whole)
	}
	return object{
		"id": "msg_" + rand.Text(), "type": "message", "role": "assistant", "model": model, "content": blocks,
		"stop_reason": stopReason(step), "stop_sequence": nil, "usage": cmp.Or(step.Usage, DefaultUsage),
	}
}

func writeStream(ctx context.Context, w http.ResponseWriter, model string, step Step) {
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(kind string, event object) {
		event["type"] = kind
		data, _ := json.Marshal(event) // made of plain values above
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", kind, data)
		_ = http.NewResponseController(w).Flush()
	}
	usage := cmp.Or(step.Usage, DefaultUsage)
	soFar := usage
	soFar.OutputTokens = 1
	start := message(model, step)
	start["content"] = []object{}
	start["stop_reason"] = nil
	start["usage"] = soFar

	send("message_start", object{"message": start})
	for i, p := range parts(step) {
		send("content_block_start", object{"index": i, "content_block": p.start})
		for n, delta := range p.deltas {
			if n == 1 && step.Midway != nil && p.whole["type"] == "text" {
				step.Midway(ctx)
			}
			send("content_block_delta", object{"index": i, "delta": delta})
		}
		send("content_block_stop", object{"index": i})
	}
	send("message_delta", object{
		"delta": object{"stop_reason": stopReason(step), "stop_sequence": nil},
		"usage": object{"output_tokens": usage.OutputTokens},
	})
	send("message_stop", object{})
}
