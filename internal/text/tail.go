package text

import (
	"strings"
	"sync"
)

const (
	tailShown = 4 << 10
	// Far more is kept than shown, so that redaction sees the whole of a match
	// that the cut would split.
	tailKept = 64 << 10
)

// Tail keeps the end of what is written to it. It is safe for concurrent use.
type Tail struct {
	mu   sync.Mutex
	data []byte
}

func (b *Tail) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, p[max(0, len(p)-tailKept):]...)
	if len(b.data) > 2*tailKept {
		b.data = b.data[:copy(b.data, b.data[len(b.data)-tailKept:])]
	}
	return len(p), nil
}

// Text returns the last 4 KiB of what was written, redacted.
func (b *Tail) Text(redact func(string) string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	text := strings.TrimSpace(redact(string(b.data)))
	if len(text) > tailShown {
		text = "…" + text[len(text)-tailShown:]
	}
	return strings.ToValidUTF8(text, "")
}
