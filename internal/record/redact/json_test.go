package redact

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRequestIsRedactedInAnyShapeAndSpelling(t *testing.T) {
	for _, template := range []string{
		`{"m\u0065ssages":[{"c\u006fntent":[{"t\u0065xt":"HIDE"}]}]}`,
		`{"messages":"HIDE","system":{"text":"HIDE"}}`,
		`{"messages":["HIDE",{"content":["HIDE",[{"text":"HIDE"}]]}]}`,
		`{"messages":[{"content":{"type":"text","text":["HIDE",{"value":"HIDE"}]}}]}`,
		`{"messages":[{"role":"Assistant","content":[{"source":{"data":"HIDE","type":"t\u0065xt"}}]}]}`,
	} {
		body := strings.ReplaceAll(template, "HIDE", `hunter\u0032`)
		assert.Equal(t, strings.ReplaceAll(template, "HIDE", Mask), string(redactor(t, "hunter2").Request([]byte(body))))
	}
}
