package gateway

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/aws/smithy-go/eventstream"
)

const framesType = "application/vnd.amazon.eventstream"

// chunk is the payload of a frame that holds an ordinary event, in base64.
type chunk struct {
	Bytes []byte `json:"bytes"`
}

// relayFrames copies AWS's event stream frame by frame.
func (c *call) relayFrames(w http.ResponseWriter, stream io.Reader) error {
	in := bufio.NewReaderSize(flushBeforeRead{stream, http.NewResponseController(w)}, 16<<10)
	decoder := eventstream.NewDecoder()
	encoder := eventstream.NewEncoder()
	for {
		// The decoder gives io.EOF for a frame that broke off too.
		if _, err := in.Peek(1); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		frame, err := decoder.Decode(io.LimitReader(in, maxAnswer), nil)
		if err == nil {
			err = c.observeFrame(&frame)
		}
		if err != nil {
			return fmt.Errorf("the answer broke off, or is no event stream: %w", err)
		}
		if err := encoder.Encode(w, frame); err != nil {
			return err
		}
	}
}

// observeFrame masks a frame, and observes the event or the failure in it.
func (c *call) observeFrame(frame *eventstream.Message) error {
	frame.Payload = c.Upstream.mask(frame.Payload)
	header := map[string]string{}
	for i, h := range frame.Headers {
		if value, isText := h.Value.(eventstream.StringValue); isText {
			header[h.Name] = string(c.Upstream.mask([]byte(value)))
			frame.Headers[i].Value = eventstream.StringValue(header[h.Name])
		}
	}
	if kind := cmp.Or(header[":exception-type"], header[":error-code"]); kind != "" {
		c.exchange.Err = errors.New(cmp.Or(errorMessage(frame.Payload), header[":error-message"], kind))
		if slices.Contains([]string{"throttlingException", "serviceUnavailableException"}, kind) {
			c.overloaded()
		}
		return nil
	}
	if header[":event-type"] != "chunk" {
		return nil
	}
	var event chunk
	err := json.Unmarshal(frame.Payload, &event)
	if err != nil {
		return err
	}
	masked := c.Upstream.mask(event.Bytes)
	c.observe(masked)
	if !bytes.Equal(masked, event.Bytes) {
		frame.Payload, err = json.Marshal(chunk{masked})
	}
	return err
}
