package gateway

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// Names in network.server_tools that are not tool types.
const (
	mcpServers  = "mcp_servers"
	urlSources  = "url_sources"
	fileSources = "file_sources"
)

const (
	// The deepest real request, an image in a document in a tool result, has 10 levels.
	maxDepth = 16
	maxKeys  = 256
)

var (
	// requestLimits lie far above those of a real conversation.
	requestLimits = jsonedit.Limits{Values: 500_000, Depth: 200}

	toolDate = regexp.MustCompile(`_\d{8}$`)
	// Tool types that make the API reach nothing: the client runs them, or
	// they only search the request's own tools.
	inertTools = []string{
		"custom", "bash", "text_editor", "computer", "memory", "tool_search_tool_regex", "tool_search_tool_bm25",
	}
	// Blocks that quote a URL which the API has already fetched.
	quotingBlocks = []string{"web_search_result", "web_search_result_location", "web_fetch_result"}
	// Fields of a request that make the API act, with the name that allows each.
	activeFields = map[string]string{
		"mcp_servers":        mcpServers,
		"container":          "code_execution",
		"web_search_options": "web_search", // honoured by translating proxies
	}
)

// Refusal is why the gateway did not pass a request on.
type Refusal struct {
	Status int
	Reason string
	// ServerTool is the entry of network.server_tools that would allow the
	// request, if one would.
	ServerTool string
}

func (r *Refusal) Error() string { return r.Reason }

func malformed(format string, args ...any) *Refusal {
	return &Refusal{Status: http.StatusBadRequest, Reason: fmt.Sprintf(format, args...)}
}

// screen refuses requests that would make the API a way out of the sandbox. Its
// elements are the names that the policy allows.
type screen []string

// check returns the model that a request names. What it passes, jsonedit reads
// as any endpoint does, so the hooks and redaction can rely on that too.
func (s screen) check(body []byte) (model string, err error) {
	if err := jsonedit.Check(body, requestLimits); err != nil {
		return "", malformed("the body is refused: %v", err)
	}
	request, err := fieldsOf(bytes.TrimSpace(body))
	if err != nil {
		return "", err
	}
	return request.text("model"), s.checkRequest(request)
}

func (s screen) checkRequest(request fields) error {
	for field, name := range activeFields {
		if request.has(field) && !slices.Contains(s, name) {
			return notAllowed(field, name)
		}
	}
	for _, field := range []string{"tools", "messages"} {
		if request.has(field) && !jsonedit.IsArray(request[field]) {
			return malformed("%s is not an array", field)
		}
	}
	for _, tool := range jsonedit.Members(request["tools"]) {
		if err := s.checkTool(tool); err != nil {
			return err
		}
	}
	if err := s.checkContent(request["system"], 1); err != nil {
		return err
	}
	return s.checkContent(request["messages"], 1)
}

// fields are the members of an object whose keys the API defines.
type fields map[string][]byte

// fieldsOf refuses a key that is not spelled as the API spells all of its own.
// An endpoint might take "Messages" or "mcpServers" for the key that we looked for.
func fieldsOf(object []byte) (fields, error) {
	if !jsonedit.IsObject(object) {
		return nil, malformed("the body or a tool is not a JSON object")
	}
	all := fields{}
	for key, value := range jsonedit.Members(object) {
		if key == "" || strings.ContainsFunc(key, notInKeys) {
			return nil, malformed("the key %.64q is not one of the API's, which have only a to z, digits and _", key)
		}
		if len(all) == maxKeys {
			return nil, malformed("an object has more than %d keys", maxKeys)
		}
		all[key] = value
	}
	return all, nil
}

func notInKeys(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '_' }

// has reports whether a field is there, and is neither null nor an empty array.
func (f fields) has(key string) bool {
	value := f[key]
	if jsonedit.IsArray(value) {
		return len(bytes.TrimSpace(value[1:])) > len("]")
	}
	return value != nil && string(value) != "null"
}

// text returns the string that a field stands for, or its JSON if it is no string.
func (f fields) text(key string) string {
	if jsonedit.IsString(f[key]) {
		return jsonedit.String(f[key])
	}
	return string(f[key])
}

func (s screen) checkTool(definition []byte) error {
	tool, err := fieldsOf(definition)
	if err != nil || !tool.has("type") {
		return err
	}
	kind := tool.text("type")
	name := toolDate.ReplaceAllString(kind, "")
	if name == "mcp_toolset" {
		name = mcpServers
	}
	if slices.Contains(inertTools, name) || slices.Contains(s, name) || slices.Contains(s, kind) {
		return nil
	}
	return notAllowed(fmt.Sprintf("the tool type %.64q", kind), fmt.Sprintf("%.64s", name))
}

// checkContent looks at every object, known block or not, since blocks nest.
func (s screen) checkContent(content []byte, depth int) error {
	if depth > maxDepth {
		return malformed("content is nested more than %d levels deep", maxDepth)
	}
	if jsonedit.IsObject(content) {
		return s.checkBlock(content, depth)
	}
	for _, item := range jsonedit.Members(content) {
		if err := s.checkContent(item, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (s screen) checkBlock(object []byte, depth int) error {
	block, err := fieldsOf(object)
	if err != nil {
		return err
	}
	kind := block.text("type")
	for key, field := range block {
		switch {
		case key == "input": // a tool call's arguments are only text to the API
		case key == "definition": // a tool_addition block adds a tool in mid-conversation
			err = s.checkTool(field)
		case key == "source" && jsonedit.IsObject(field):
			err = s.checkSource(field, depth)
		case strings.HasSuffix(key, "url") && !slices.Contains(quotingBlocks, kind):
			err = s.require("content given by URL", urlSources)
		case key == "file_id" && !strings.HasSuffix(kind, "code_execution_output"):
			err = s.require("content from the Files API", fileSources)
		default:
			err = s.checkContent(field, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s screen) checkSource(object []byte, depth int) error {
	source, err := fieldsOf(object)
	if err != nil {
		return err
	}
	switch kind := source.text("type"); kind {
	case "base64", "text", "content":
		return s.checkContent(object, depth+1)
	case "url":
		return s.require("content given by URL", urlSources)
	case "file":
		return s.require("content from the Files API", fileSources)
	default:
		return malformed("the source type %.64q is not known", kind)
	}
}

func (s screen) require(what, name string) error {
	if slices.Contains(s, name) {
		return nil
	}
	return notAllowed(what, name)
}

// notAllowed answers 403, which the CLI does not retry.
func notAllowed(what, name string) *Refusal {
	return &Refusal{
		Status:     http.StatusForbidden,
		Reason:     fmt.Sprintf("%s would let the API act outside the sandbox: network.server_tools lacks %q", what, name),
		ServerTool: name,
	}
}
