package scripted

import (
	"encoding/json"
	"net/http"
	"strings"
)

// Request is a request that the model got.
type Request struct {
	Path   string
	Header http.Header
	Body   string

	Model string
	Tools []string
	// Turn is the number of answers already in the conversation.
	Turn int
	// Prompt is the text that the user sent before the first answer, and Text
	// is all text of the user and the system, tool results aside.
	Prompt, Text string
	// Results are the conversation's tool results so far, in order.
	Results []ToolResult

	stream bool
}

// ToolResult is what a tool call gave, as the model sees it.
type ToolResult struct {
	Text    string
	IsError bool
	ID      string
}

type block struct {
	Type    string  `json:"type"`
	Text    string  `json:"text"`
	ID      string  `json:"tool_use_id"`
	IsError bool    `json:"is_error"`
	Content content `json:"content"`
}

// content is a string or a list of blocks; the API takes either.
type content []block

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*c = content{{Type: "text"}}
		return json.Unmarshal(data, &(*c)[0].Text)
	}
	return json.Unmarshal(data, (*[]block)(c))
}

func (c content) text() string {
	var texts []string
	for _, b := range c {
		if b.Type == "text" {
			texts = append(texts, b.Text)
		}
	}
	return strings.Join(texts, "\n")
}

func parseRequest(r *http.Request, body []byte) (Request, error) {
	var wire struct {
		Model    string
		Stream   bool
		Tools    []struct{ Name string }
		Messages []struct {
			Role    string
			Content content
		}
	}
	err := json.Unmarshal(body, &wire)
	req := Request{Path: r.URL.Path, Header: r.Header, Body: string(body), Model: wire.Model, stream: wire.Stream}
	for _, tool := range wire.Tools {
		req.Tools = append(req.Tools, tool.Name)
	}
	var text strings.Builder
	for _, message := range wire.Messages {
		if message.Role == "assistant" {
			req.Turn++
			continue
		}
		text.WriteString(message.Content.text() + "\n")
		if req.Turn == 0 && message.Role == "user" {
			req.Prompt += message.Content.text()
		}
		for _, b := range message.Content {
			if b.Type == "tool_result" {
				req.Results = append(req.Results, ToolResult{b.Content.text(), b.IsError, b.ID})
			}
		}
	}
	req.Text = text.String()
	return req, err
}
