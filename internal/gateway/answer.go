package gateway

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

const (
	maxAnswer = 32 << 20 // a whole answer, or one event of a stream
	// bytesPerToken is the usual rough figure, for answers that report no usage.
	bytesPerToken = 4
)

// ToolUse is a call of a client-side tool in the model's answer.
type ToolUse struct{ ID, Name string }

// relay passes an answer with status 200 to the sandbox. Each part is observed
// before the sandbox can act on it.
func (c *call) relay(w http.ResponseWriter, resp *http.Response) error {
	switch kind := resp.Header.Get("Content-Type"); {
	case strings.HasPrefix(kind, "text/event-stream"):
		c.writeHeader(w, resp)
		return c.relayEvents(w, resp.Body)
	case c.route.framed && !strings.Contains(kind, "json"): // a proxy may have lost the type
		resp.Header.Set("Content-Type", framesType)
		c.writeHeader(w, resp)
		return c.relayFrames(w, resp.Body)
	}
	body, err := c.readAnswer(resp)
	if err != nil {
		return err
	}
	c.observe(body)
	c.writeHeader(w, resp)
	_, err = w.Write(body)
	return err
}

// relayFailure passes any other answer to the sandbox, unless the request is to be sent again.
func (c *call) relayFailure(ctx context.Context, w http.ResponseWriter, resp *http.Response) (again bool, err error) {
	body, err := c.readAnswer(resp)
	if err != nil {
		return false, err
	}
	f := failure{status: resp.StatusCode, header: resp.Header, body: body}
	f.message = cmp.Or(errorMessage(body), "the API answered "+resp.Status)
	if c.judge(ctx, f) {
		return true, nil
	}
	if f.status == http.StatusNotFound && !c.route.counting {
		c.exchange.Hint = "the API answered 404: check " + c.Upstream.NotFound
	}
	if c.stopCause() != nil {
		resp.Header.Set("X-Should-Retry", "false")
	}
	c.exchange.Err = errors.New(f.message)
	c.writeHeader(w, resp)
	_, err = w.Write(body)
	return false, err
}

func (c *call) readAnswer(resp *http.Response) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer+1))
	if err != nil {
		return nil, fmt.Errorf("the answer broke off: %w", err)
	}
	if len(body) > maxAnswer {
		return nil, fmt.Errorf("the answer is larger than %d MiB", maxAnswer>>20)
	}
	return c.Upstream.mask(body), nil
}

func (c *call) writeHeader(w http.ResponseWriter, resp *http.Response) {
	copyHeaders(w.Header(), resp.Header, responseHeaders)
	c.exchange.Status = resp.StatusCode
	w.WriteHeader(resp.StatusCode)
}

// relayEvents copies server-sent events line by line. A client acts on an event
// at the empty line that ends it, so that is when we look at it.
func (c *call) relayEvents(w http.ResponseWriter, stream io.Reader) error {
	lines := bufio.NewScanner(flushBeforeRead{stream, http.NewResponseController(w)})
	lines.Buffer(make([]byte, 16<<10), maxAnswer)
	var data, out []byte
	for lines.Scan() {
		line := c.Upstream.mask(lines.Bytes())
		if more, isData := bytes.CutPrefix(line, []byte("data:")); isData {
			data = append(data, more...)
			data = append(data, '\n')
			if len(data) > maxAnswer {
				return bufio.ErrTooLong
			}
		} else if len(line) == 0 {
			c.observe(data)
			data = data[:0]
		}
		out = append(out[:0], line...)
		out = append(out, '\n')
		if _, err := w.Write(out); err != nil {
			return err
		}
	}
	c.observe(data)
	return lines.Err()
}

// flushBeforeRead sends on all that has been written before it waits for more,
// so that nothing is held back and a burst of events costs one write.
type flushBeforeRead struct {
	from io.Reader
	to   *http.ResponseController
}

func (f flushBeforeRead) Read(p []byte) (int, error) {
	if err := f.to.Flush(); err != nil {
		return 0, err
	}
	return f.from.Read(p)
}

// observe reads an event of a stream, or a whole answer.
func (c *call) observe(event []byte) {
	if !json.Valid(event) {
		return
	}
	for key, value := range jsonedit.Members(event) {
		switch key {
		case "message":
			c.observe(value)
		case "content":
			for _, block := range jsonedit.Members(value) {
				c.observeBlock(block)
			}
		case "content_block":
			c.observeBlock(value)
		case "delta":
			c.uncounted += int64(len(member(value, "text")) + len(member(value, "thinking")) + len(member(value, "partial_json")))
		case "usage":
			c.count(value)
		case "error":
			c.observeError(event)
		}
	}
}

func (c *call) observeBlock(block []byte) {
	if member(block, "type") == "tool_use" && c.OnToolUse != nil {
		c.OnToolUse(ToolUse{ID: member(block, "id"), Name: member(block, "name")})
	}
}

// observeError sees the failures that come as an event, after the status 200.
func (c *call) observeError(event []byte) {
	if message := errorMessage(event); message != "" {
		c.exchange.Err = errors.New(message)
	}
	if kind := member(jsonedit.Get(event, "error"), "type"); kind == "overloaded_error" || kind == "rate_limit_error" {
		c.overloaded()
	}
}

func (c *call) overloaded() {
	c.outage = true
	_ = c.Limiter.slowDown(0) // the answer has begun, so it is for the CLI to ask again
}

// errorMessage reads a failure in Anthropic's form, in Google's, which may come in a list, or in AWS's.
func errorMessage(answer []byte) string {
	if !json.Valid(answer) {
		return ""
	}
	if jsonedit.IsArray(answer) {
		answer = jsonedit.Get(answer, "")
	}
	cause := jsonedit.Get(answer, "error")
	return cmp.Or(member(cause, "message"), member(cause, "type"), member(answer, "message"), member(answer, "Message"))
}

func member(object []byte, key string) string { return jsonedit.String(jsonedit.Get(object, key)) }

// count takes in a usage report. Reports are cumulative and may leave fields
// out. Compaction and advisor iterations are not in the top-level figures.
func (c *call) count(report []byte) {
	sum := readUsage(report)
	for _, iteration := range jsonedit.Members(jsonedit.Get(report, "iterations")) {
		if kind := member(iteration, "type"); kind == "compaction" || kind == "advisor_message" {
			sum.Add(readUsage(iteration))
		}
	}
	u := &c.exchange.Usage
	before := u.Total()
	u.InputTokens = max(u.InputTokens, sum.InputTokens)
	u.OutputTokens = max(u.OutputTokens, sum.OutputTokens)
	u.CacheCreationInputTokens = max(u.CacheCreationInputTokens, sum.CacheCreationInputTokens)
	u.CacheReadInputTokens = max(u.CacheReadInputTokens, sum.CacheReadInputTokens)
	if sum.Total() > 0 {
		c.uncounted = 0
	}
	c.spend(u.Total() - before)
}

func readUsage(report []byte) record.Usage {
	number := func(key string) int64 {
		n, _ := strconv.ParseInt(string(jsonedit.Get(report, key)), 10, 64) // absent and null count as 0
		return n
	}
	return record.Usage{
		InputTokens:              number("input_tokens"),
		OutputTokens:             number("output_tokens"),
		CacheCreationInputTokens: number("cache_creation_input_tokens"),
		CacheReadInputTokens:     number("cache_read_input_tokens"),
	}
}
