package redact

import "strings"

// maxHeld bounds what Settled holds back of a line.
const maxHeld = 1 << 20

// Settled cuts a text that is still growing in two: ready, which is redacted, and
// rest, which what follows may make part of a match. Its last fresh bytes are
// new. A rule's pattern is taken not to span lines.
func (r *Redactor) Settled(text string, fresh int) (ready, rest string) {
	cut := len(text)
	if len(r.patterns) > 0 && len(text) < maxHeld {
		end := strings.LastIndexByte(text[len(text)-fresh:], '\n')
		if end < 0 {
			return "", text
		}
		cut += end + 1 - fresh
	}
	for moved := true; moved; {
		moved = false
		for _, secret := range r.currentSecrets() {
			for at := max(0, cut-len(secret)+1); at < cut; at++ {
				if strings.HasPrefix(secret, text[at:min(len(text), at+len(secret))]) {
					cut = at
					moved = true
				}
			}
		}
	}
	if len(r.patterns) > 0 && len(text) < maxHeld {
		cut = strings.LastIndexByte(text[:cut], '\n') + 1
	}
	return r.Text(text[:cut]), text[cut:]
}
