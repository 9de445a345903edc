package run

import (
	"context"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/claude/provider"
)

// model is the one login that all copies of a Config share, such as a batch's.
type model struct {
	getenv   func(string) string
	once     sync.Once
	provider provider.Provider
	err      error
}

// Provider returns the model's endpoint, or why the host's variables give none.
// The first call logs in, which may take the network. So only a run with an agent calls it.
func (c *Config) Provider(ctx context.Context) (provider.Provider, error) {
	m := c.model
	m.once.Do(func() {
		if m.provider, m.err = provider.Read(ctx, m.getenv); m.err == nil {
			m.err = m.provider.Connect(ctx, c.redactor.Add)
		}
	})
	return m.provider, m.err
}
