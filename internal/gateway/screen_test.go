package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const urlImage = `{"type":"image","source":{"type":"url","url":"https://example.com/?secret"}}`

func saying(block string) string { return `{"messages":[{"role":"user","content":[` + block + `]}]}` }

func TestScreenRefusesUnlessNamed(t *testing.T) {
	for _, c := range [][2]string{
		{"web_search", `{"tools":[{"name":"Bash"},{"type":"web_search_20250305","name":"web_search"}]}`},
		{"web_search", `{"t\u006fols":[{"typ\u0065":"web\u005fsearch_20260209"}]}`},
		{"web_search", `{"web_search_options":{}}`},
		{"web_fetch", `{"tools":[{"type":"web_fetch_20250910"}]}`},
		{"web_fetch", saying(`{"type":"tool_addition","tool":{"definition":{"type":"web_fetch_20250910"}}}`)},
		{"code_execution", `{"tools":[{"type":"code_execution_20250825"}]}`},
		{"code_execution", `{"container":{"skills":[]}}`},
		{"teleport", `{"tools":[{"type":"teleport_20300101"}]}`},
		{mcpServers, `{"mcp_servers":[{"type":"url","url":"https://example.com"}]}`},
		{mcpServers, `{"tools":[{"type":"mcp_toolset"}]}`},
		{urlSources, saying(urlImage)},
		{urlSources, `{"system":[` + urlImage + `]}`},
		{urlSources, saying(`{"type":"tool_result","content":[{"source":{"type":"content","content":[` + urlImage + `]}}]}`)},
		{urlSources, saying(`{"type":"image","source":{"type":"base64","url":"https://example.com"}}`)},
		{urlSources, saying(`{"type":"image_url","image_url":"https://example.com"}`)},
		{fileSources, saying(`{"type":"document","source":{"type":"file","file_id":"file_1"}}`)},
		{fileSources, saying(`{"type":"container_upload","file_id":"file_1"}`)},
	} {
		name, body := c[0], []byte(c[1])
		_, err := screen{"other"}.check(body)
		var refusal *Refusal
		require.ErrorAs(t, err, &refusal, c[1])
		assert.Equal(t, name, refusal.ServerTool)
		_, err = screen{name}.check(body)
		assert.NoError(t, err, c[1])
	}
}

func TestScreenAllowsOneDatedType(t *testing.T) {
	s := screen{"web_search_20250305"}
	_, err := s.check([]byte(`{"tools":[{"type":"web_search_20250305"}]}`))
	require.NoError(t, err)
	_, err = s.check([]byte(`{"tools":[{"type":"web_search_20260209"}]}`))
	assert.Error(t, err)
}

func TestScreenPassesWhatOnlyLooksLikeAWayOut(t *testing.T) {
	quoted, err := json.Marshal(urlImage)
	require.NoError(t, err)
	for _, body := range []string{
		` {"mcp_servers":[ ],"container":null,"tools":null} `,
		`{"tools":[{"type":"custom"},{"type":null},{"type":"bash_20250124"},{"input_schema":` + urlImage + `}]}`,
		saying(`{"type":"text","text":` + string(quoted) + `}`),
		saying(`{"type":"tool_use","name":"WebFetch","input":` + urlImage + `}`),
		saying(`{"type":"tool_use","input":{"Name":1,"name":2,"-i":true}}`),
		`{"tools":[{"input_schema":{"$schema":"","properties":{"filePath":{}}}}]}`,
		saying(`{"type":"text","text":"cut at \ud83d"}`),
		saying(`{"type":"image","source":{"type":"base64","data":"AAAA"}}`),
		saying(`{"type":"search_result","source":"https://example.com"}`),
		saying(`{"type":"web_search_tool_result","content":[{"type":"web_search_result","url":"https://example.com"}]}`),
	} {
		_, err := screen{}.check([]byte(body))
		assert.NoError(t, err, body)
	}
}

func TestScreenRefusesWhatParsersReadDifferently(t *testing.T) {
	var manyKeys strings.Builder
	for i := range maxKeys {
		fmt.Fprintf(&manyKeys, `"k%d":0,`, i)
	}
	for _, body := range []string{
		``, `[]`, `{}{}`, "\ufeff{}", `{"a":NaN}`, `{"tools":{"type":"web_search"}}`, `{"tools":["web_search"]}`,
		`{"tools":[{"type":"web_search"}],"tools":[]}`,
		`{"tools":[{"type":"web_search","Type":"custom"}]}`,
		saying(`{"source":{"type":"url"},"source":{"type":"text"}}`),
		saying(`{"source":{"type":"s3"}}`),
		`{"Messages":[]}`, `{"\u004dessages":[]}`, `{"meſſages":[]}`, `{"messages ":[]}`, `{"messages\u0000":[]}`, `{"SYSTEM":""}`,
		`{"mcpServers":[{}]}`, `{"messages":[],"m\u0065ssages":[]}`, `{"messages":"hi"}`, `{"messages":{"0":{}}}`,
		`{"messages":[{"role":"user","Content":"hi"}]}`, `{"messages":[{"role":"assistant","Role":"user"}]}`,
		saying(`{"type":"tool_result","content":[{"type":"text","Text":"hi"}]}`),
		saying(`{"type":"document","source":{"type":"text","DATA":"hi"}}`),
		saying(`{"type":"tool_use","input":{"command":"ls","command":"rm"}}`),
		saying("{\"text\":\"se\xffcret\"}"), saying(`{"te\ud800xt":"hi"}`),
		saying(strings.Repeat("[", maxDepth) + strings.Repeat("]", maxDepth)),
		`{"x":` + strings.Repeat("[", requestLimits.Depth) + strings.Repeat("]", requestLimits.Depth) + `}`,
		`{"x":[` + strings.Repeat("0,", requestLimits.Values) + `0]}`,
		`{` + manyKeys.String() + `"last":0}`,
	} {
		_, err := screen{}.check([]byte(body))
		var refusal *Refusal
		require.ErrorAs(t, err, &refusal, body)
		assert.Equal(t, http.StatusBadRequest, refusal.Status, body)
	}
}

func jsonText(depth int) *rapid.Generator[string] {
	return rapid.Custom(func(t *rapid.T) string {
		space := rapid.SampledFrom([]string{"", " ", "\r\n\t"}).Draw(t, "space")
		text := rapid.StringMatching(`"([a\[\]{},: é]|\\["\\n]|\\u0022){0,5}"`)
		kind := rapid.IntRange(0, min(3, 1+2*depth)).Draw(t, "kind")
		if kind < 2 {
			return space + rapid.OneOf(text, rapid.SampledFrom([]string{"null", "true", "-1.5e3"})).Draw(t, "leaf") + space
		}
		items := rapid.SliceOfN(jsonText(depth-1), 0, 3).Draw(t, "items")
		if kind == 2 {
			return "[" + space + strings.Join(items, ",") + "]"
		}
		for i := range items {
			items[i] = fmt.Sprintf(`"k%d"`, i) + space + ":" + items[i]
		}
		return "{" + space + strings.Join(items, ",") + "}"
	})
}

func TestURLSourceIsFoundAmongAnyNeighbours(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		block := urlImage
		for range rapid.IntRange(0, 3).Draw(t, "depth") {
			block = fmt.Sprintf(`{"x":%s,"content":[%s,%s]}`, jsonText(1).Draw(t, "x"), jsonText(1).Draw(t, "y"), block)
		}
		_, err := screen{}.check([]byte(saying(block)))
		require.ErrorContains(t, err, urlSources)
	})
}
