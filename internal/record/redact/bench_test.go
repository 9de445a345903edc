package redact

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
	"github.com/sandboxrun/sandboxrun/policy"
)

// BenchmarkRedaction redacts a request of 1 MB whose tool results are source code
// with a phone number and an address in each 6 KB. The goal is 50 MB/s. The
// ratio compares that with the same expressions run over the bare text.
func BenchmarkRedaction(b *testing.B) {
	source, err := os.ReadFile("pattern.go")
	require.NoError(b, err)
	var text strings.Builder
	var messages []string
	for i := 0; text.Len() < 1<<20; i++ {
		result := fmt.Sprintf("%s\ncall 138%08d or write to user%d@example.com\n", source, i, i)
		text.WriteString(result)
		messages = append(messages,
			fmt.Sprintf(`{"role":"user","content":[{"type":"tool_result","content":%s}]}`, jsonedit.Quote(result)))
	}
	body := []byte(`{"messages":[` + strings.Join(messages, ",") + `]}`)

	for name, rules := range map[string][]policy.Redaction{
		"phone":           {phone},
		"phone+email+key": {phone, {Pattern: `[\w.+-]+@[\w-]+\.[\w.]+`}, {Pattern: `\bAKIA[0-9A-Z]{16}\b`}},
	} {
		b.Run(name, func(b *testing.B) {
			r, err := New(rules, []string{"sk-example-0123456789"})
			require.NoError(b, err)
			require.Contains(b, string(r.Request(body)), "138****0001")
			start := time.Now()
			for _, rule := range rules {
				regexp.MustCompile(rule.Pattern).ReplaceAllString(text.String(), rule.Replace)
			}
			plain := time.Since(start)

			b.SetBytes(int64(len(body)))
			for b.Loop() {
				r.Request(body)
			}
			b.ReportMetric(plain.Seconds()/(b.Elapsed().Seconds()/float64(b.N)), "x-plain-regexp")
		})
	}
}
