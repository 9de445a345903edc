package egress

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// minSecret is the length of the shortest secret. Masking a shorter one would damage answers that hold it by chance.
const minSecret = 6

// Secrets holds the values that stay on the host.
type Secrets struct {
	values map[string]string
	// forms are the ways in which an answer may quote a value, and folded the same in lower case.
	forms, folded [][]byte
	longest       int
}

// ReadSecret returns the value of a variable of the host. Its error reads "cause: fix".
func ReadSecret(name string, getenv func(string) string) (string, error) {
	value := strings.TrimSpace(getenv(name))
	isModelKey := func(variable string) bool { return strings.TrimSpace(getenv(variable)) == value }
	switch {
	case value == "":
		return "", fmt.Errorf("the secret %s is not set, or is empty: export it where sandboxrun runs", name)
	case len(value) < minSecret:
		return "", fmt.Errorf("the secret %s has under %d characters, too few to mask: give it the whole token", name, minSecret)
	case strings.ContainsFunc(value, unicode.IsControl):
		return "", fmt.Errorf("the secret %s holds a line break or control character: give it only the token", name)
	case slices.ContainsFunc(evidence.KeyVariables, isModelKey):
		return "", fmt.Errorf("the secret %s holds the model's key, which only the gateway may send: give it another token", name)
	}
	return value, nil
}

// NewSecrets takes values that [ReadSecret] has accepted, by name.
func NewSecrets(values map[string]string) *Secrets {
	s := &Secrets{values: values}
	for _, value := range values {
		for _, form := range Forms(value) {
			s.forms = append(s.forms, []byte(form))
			s.folded = append(s.folded, fold(form))
			s.longest = max(s.longest, len(form))
		}
	}
	return s
}

// Forms returns a secret as it is, as JSON and URLs escape it, and as base64 has it wherever it starts, as in Basic.
func Forms(value string) []string {
	quoted, _ := json.Marshal(value) // a string always can be
	inJSON := string(quoted[1 : len(quoted)-1])
	forms := []string{value, inJSON, strings.ReplaceAll(inJSON, "/", `\/`), url.QueryEscape(value), url.PathEscape(value)}
	for before := range 3 {
		shifted := append(make([]byte, before), value...)
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
			// The characters at the ends also depend on the bytes beside the secret.
			forms = append(forms, encoding.EncodeToString(shifted)[(before*8+5)/6:len(shifted)*8/6])
		}
	}
	slices.Sort(forms)
	return slices.Compact(forms)
}

// swap puts a rule's secret in the place of its placeholder, and reports whether there was one.
func (s *Secrets) swap(header http.Header, rule httprule.Rule) (swapped bool) {
	replace := func(text string) string {
		placeholder := httprule.Placeholder(rule.Secret)
		swapped = swapped || strings.Contains(text, placeholder)
		return strings.ReplaceAll(text, placeholder, s.values[rule.Secret])
	}
	for i, value := range header[rule.Header] {
		scheme, encoded, _ := strings.Cut(value, " ")
		login, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
		if err == nil && strings.EqualFold(scheme, "Basic") {
			header[rule.Header][i] = scheme + " " + base64.StdEncoding.EncodeToString([]byte(replace(string(login))))
		} else {
			header[rule.Header][i] = replace(value)
		}
	}
	return swapped
}

// blank writes stars over out wherever text, which is as long, holds a form. Lengths and offsets stay true.
func blank(out, text []byte, forms [][]byte) {
	for _, form := range forms {
		for start := 0; ; start++ {
			i := bytes.Index(text[start:], form)
			if i < 0 {
				break
			}
			start += i
			copy(out[start:], bytes.Repeat([]byte("*"), len(form)))
		}
	}
}

// fold lowers the case of ASCII only, which keeps the length.
func fold(text string) []byte {
	folded := []byte(text)
	for i, b := range folded {
		if 'A' <= b && b <= 'Z' {
			folded[i] += 'a' - 'A'
		}
	}
	return folded
}

// mask ignores letter case, which a header's name does not keep.
func (s *Secrets) mask(text string) string {
	out := []byte(text)
	blank(out, fold(text), s.folded)
	return string(out)
}

func (s *Secrets) maskHeader(header http.Header) {
	for name, values := range header.Clone() {
		for i, value := range values {
			values[i] = s.mask(value)
		}
		delete(header, name)
		header[s.mask(name)] = values
	}
}

// maskedStream masks a body that comes in pieces.
type maskedStream struct {
	*Secrets
	// raw is the end of what came, in which a secret may begin, and masked is the same with its stars.
	raw, masked []byte
	// given is how much of both the last call has returned.
	given int
}

// next returns what may be sent, now that piece has come. It is valid until the next call.
//
// How much is held back does not depend on what the secret is, or a client could
// guess it letter by letter. No form holds a line break, so a whole line or event is never held.
func (m *maskedStream) next(piece []byte) []byte {
	if m.longest == 0 {
		return piece
	}
	m.raw = append(append(m.raw[:0], m.raw[m.given:]...), piece...)
	m.masked = append(append(m.masked[:0], m.rest()...), piece...)
	blank(m.masked, m.raw, m.forms)
	m.given = len(m.raw)
	for m.given > 0 && len(m.raw)-m.given < m.longest-1 && m.raw[m.given-1] >= ' ' {
		m.given--
	}
	return m.masked[:m.given]
}

// rest returns what is held back.
func (m *maskedStream) rest() []byte { return m.masked[m.given:] }
