package scripted

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func post(m *Model, messages string) *httptest.ResponseRecorder {
	body := `{"model":"m","stream":true,"tools":[{"name":"Bash"}],"messages":[` + messages + `]}`
	w := httptest.NewRecorder()
	m.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/prefix/v1/messages?beta=true", strings.NewReader(body)))
	return w
}

const first = `{"role":"user","content":"go"}`

func TestStepIsPickedByTurnAndPrompt(t *testing.T) {
	m := New(Bash("ls"), Say("aabb")).On("other", Read("/x"))
	assert.Contains(t, post(m, first).Body.String(), `"name":"Bash"`)
	assert.Contains(t, post(m, `{"role":"user","content":"the other task"}`).Body.String(), `"name":"Read"`)

	second := first + `,{"role":"assistant","content":[]},
		{"role":"user","content":[{"type":"tool_result","is_error":true,"content":"no"}]}`
	assert.Contains(t, post(m, second).Body.String(), `"text":"bb"`)
	assert.Equal(t, []ToolResult{{Text: "no", IsError: true}}, m.Last().Results)
	assert.Len(t, m.Requests(), 3)
}

func TestErrorIsSentAsOftenAsAsked(t *testing.T) {
	m := New(Step{Status: 529, Times: 2, Text: "ok"})
	for _, want := range []int{529, 529, 200} {
		assert.Equal(t, want, post(m, first).Code)
	}
}
