package gateway

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAnHourOfSilenceIsNotCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := upstreamAt(t, "http://api.test", nil, nil)
		ours, api := net.Pipe()
		upstream.transport.(*http.Transport).DialContext = func(context.Context, string, string) (net.Conn, error) { return ours, nil }
		go func() {
			defer api.Close()
			if req, err := http.ReadRequest(bufio.NewReader(api)); assert.NoError(t, err) {
				_, _ = io.Copy(io.Discard, req.Body)
			}
			for _, part := range []string{
				"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n", "data: " + startEvent + "\n\n", "data: " + deltaEvent + "\n\n",
			} {
				time.Sleep(time.Hour)
				_, _ = io.WriteString(api, part)
			}
		}()
		answer := httptest.NewRecorder()
		New(Config{Upstream: upstream}).ServeHTTP(answer, httptest.NewRequest(http.MethodPost, messagesPath, strings.NewReader(hello)))
		assert.Equal(t, "data: "+startEvent+"\n\ndata: "+deltaEvent+"\n\n", answer.Body.String())
	})
}
