package text

import "sync"

// Head keeps the first bytes written to it, and drops the rest without an
// error. It is safe for concurrent use.
type Head struct {
	mu    sync.Mutex
	data  []byte
	limit int
}

// NewHead returns a Head that keeps limit bytes.
func NewHead(limit int) *Head { return &Head{limit: limit} }

func (b *Head) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, p[:min(len(p), b.limit-len(b.data))]...)
	return len(p), nil
}

// Bytes returns what was kept.
func (b *Head) Bytes() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data
}

func (b *Head) String() string { return string(b.Bytes()) }
