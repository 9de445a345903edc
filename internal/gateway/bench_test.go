package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkFirstByte reports how much later the first byte of an answer arrives
// through the gateway than straight from the same server. The goal is 2 ms. The
// CLI's first request has about 50 KB.
func BenchmarkFirstByte(b *testing.B) {
	for _, kilobytes := range []int{50, 500} {
		b.Run(fmt.Sprintf("%dKB", kilobytes), func(b *testing.B) {
			api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				_, _ = io.Copy(io.Discard, req.Body)
				answer100Tokens(w, req)
			}))
			defer api.Close()
			through := serve(b, Config{Upstream: upstreamAt(b, api.URL, nil, nil)})
			code := strings.Repeat(`  12\tif err := step(\"name\"); err != nil { return err }\n`, 33)
			turn := fmt.Sprintf(`{"role":"user","content":[{"type":"tool_result","content":"%s"}]}`, code)
			body := `{"model":"m","messages":[` + strings.Repeat(turn+",", kilobytes*1000/len(turn)) + turn + `]}`

			var direct, gated []time.Duration
			for b.Loop() {
				direct = append(direct, firstByte(b, &rig{url: api.URL}, body))
				gated = append(gated, firstByte(b, through, body))
				<-through.exchanges
			}
			slices.Sort(direct)
			slices.Sort(gated)
			b.ReportMetric((gated[b.N/2]-direct[b.N/2]).Seconds()*1000, "added-ms")
		})
	}
}

func firstByte(b *testing.B, r *rig, body string) time.Duration {
	b.Helper()
	start := time.Now()
	resp, err := r.open(b.Context(), http.MethodPost, messagesPath, strings.NewReader(body))
	require.NoError(b, err)
	defer resp.Body.Close()
	_, err = resp.Body.Read(make([]byte, 1))
	elapsed := time.Since(start)
	require.NoError(b, err)
	require.Equal(b, http.StatusOK, resp.StatusCode)
	_, _ = io.Copy(io.Discard, resp.Body)
	return elapsed
}
