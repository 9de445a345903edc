package policy

import (
	"time"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

// ParseSize reads a size in bytes as the policy file does: 4g, 4GB, 4Gi and 4GiB are the same.
func ParseSize(s string) (int64, error) {
	n, err := text.ParseSize(s)
	if err != nil {
		return 0, errorf("%v", err)
	}
	return n, nil
}

// ParseDuration reads a duration as the policy file does: 90s, 1h30m, "10 minutes".
func ParseDuration(s string) (time.Duration, error) {
	d, err := text.ParseDuration(s)
	if err != nil {
		return 0, errorf("%v", err)
	}
	return d, nil
}
