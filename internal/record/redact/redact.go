// Package redact masks secrets and personal data in text, in requests to the
// model and in the CLI's messages.
package redact

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sandboxrun/sandboxrun/policy"
)

// Mask stands for a secret, and for a match whose rule names no replacement.
const Mask = "[REDACTED]"

// minSecret is the length of the shortest secret. Masking a value such as
// "true" or "test" wherever it occurs would ruin the text and protect nothing.
const minSecret = 6

// Redactor is safe for concurrent use.
type Redactor struct {
	patterns []*pattern

	mu sync.RWMutex
	// secrets is replaced, never written to.
	secrets []string
}

// New returns a Redactor for the rules and for the literal secrets.
func New(rules []policy.Redaction, secrets []string) (*Redactor, error) {
	r := &Redactor{}
	r.Add(secrets...)
	for _, rule := range rules {
		p, err := compile(rule.Pattern, cmp.Or(rule.Replace, Mask))
		if err != nil {
			return nil, fmt.Errorf("hooks.redact: %w", err)
		}
		r.patterns = append(r.patterns, p)
	}
	return r, nil
}

// Add masks more secrets from now on, such as a token that has just been renewed.
func (r *Redactor) Add(secrets ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.secrets = slices.Clone(r.secrets)
	for _, secret := range secrets {
		r.addSecret(strings.TrimSpace(secret), minSecret)
		// Tools put a number in front of each line, so a key file never appears whole.
		for line := range strings.Lines(secret) {
			r.addSecret(strings.TrimSpace(line), 16)
		}
	}
	// Longest first, or a secret that contains another would be left half masked.
	slices.SortStableFunc(r.secrets, func(a, b string) int { return len(b) - len(a) })
}

func (r *Redactor) currentSecrets() []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.secrets
}

func (r *Redactor) addSecret(secret string, shortest int) {
	if len(secret) >= shortest && !slices.Contains(r.secrets, secret) {
		r.secrets = append(r.secrets, secret)
	}
}

// Literals returns the literal secrets.
func (r *Redactor) Literals() []string { return slices.Clone(r.secrets) }

// Text masks the secrets in text, then the matches of each rule in turn.
func (r *Redactor) Text(text string) string { return r.replace(text, nil) }

func (r *Redactor) replace(text string, seen func(mask string)) string {
	for _, secret := range r.currentSecrets() {
		if strings.Contains(text, secret) {
			text = strings.ReplaceAll(text, secret, Mask)
			if seen != nil {
				seen(Mask)
			}
		}
	}
	for _, p := range r.patterns {
		text = p.replace(text, seen)
	}
	return text
}

// MayHoldMask is a quick test that is true of every text that holds a mask.
func (r *Redactor) MayHoldMask(text string) bool {
	return strings.Contains(text, Mask) ||
		slices.ContainsFunc(r.patterns, func(p *pattern) bool { return strings.Contains(text, p.marker()) })
}

// MaskOver returns a mask in written that stands for something in original, or "".
func (r *Redactor) MaskOver(original, written string) (found string) {
	tried := map[string]bool{}
	r.replace(original, func(mask string) {
		if found == "" && !tried[mask] && strings.Contains(written, mask) {
			found = mask
		}
		tried[mask] = true
	})
	return found
}
