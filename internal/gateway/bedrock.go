package gateway

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

const profilesPath = "/inference-profiles"

var (
	bedrockPath = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^/model/(.+)/(invoke|invoke-with-response-stream|count-tokens)$`)
	})
	// A model, or a profile that routes to it within a geography such as "eu.".
	bedrockClaude = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^([a-z-]+\.)?anthropic\.claude-[a-z0-9:.-]+$`)
	})
	// AWS answers 403 also to a sound credential that lacks one model, and the CLI may then take another.
	oneModelDenied = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)on resource|access to the model|model access|not available for this account`)
	})
)

// Bedrock is AWS's InvokeModel API, which has the model in the path.
type Bedrock struct {
	// Control is the base URL that describes inference profiles.
	Control *url.URL
}

func (b Bedrock) route(r *http.Request, base *url.URL) (route, error) {
	match := bedrockPath().FindStringSubmatch(r.URL.Path)
	profile, isProfile := strings.CutPrefix(r.URL.Path, profilesPath+"/")
	switch {
	case r.Method == http.MethodPost && match != nil:
		model, verb := match[1], match[2]
		counting := verb == "count-tokens"
		return route{
			target: base.JoinPath("model", url.PathEscape(model), verb), model: model,
			counting: counting, wrapped: counting, framed: verb == "invoke-with-response-stream",
		}, nil
	case r.Method == http.MethodGet && r.URL.Path == profilesPath:
		target := b.Control.JoinPath(profilesPath)
		target.RawQuery = strings.TrimPrefix(target.RawQuery+"&maxResults=1000&type=SYSTEM_DEFINED", "&") // all on one page
		return route{target: target, lookup: true}, nil
	case r.Method == http.MethodGet && isProfile && profile != "":
		return route{target: b.Control.JoinPath(profilesPath, url.PathEscape(profile)), model: profile, lookup: true}, nil
	}
	return route{}, notServed("POST /model/ID/invoke, its streaming form, count-tokens and GET " + profilesPath)
}

// An ARN may lie in any account and region, so the host must have named it.
// That of a profile or of provisioned throughput does not tell its model.
func (Bedrock) admits(model string, named bool) bool {
	if !strings.HasPrefix(model, "arn:") {
		return bedrockClaude().MatchString(model)
	}
	kind, id, _ := strings.Cut(model, "/")
	tellsModel := strings.HasSuffix(kind, ":foundation-model") || strings.HasSuffix(kind, ":inference-profile")
	return named && (!tellsModel || bedrockClaude().MatchString(id))
}

func (Bedrock) rejects(f failure) bool {
	return f.status == http.StatusForbidden && !oneModelDenied().MatchString(f.message)
}

// Mantle is Bedrock's Messages API.
type Mantle struct{ Messages }

func (Mantle) admits(model string, named bool) bool { return Bedrock{}.admits(model, named) }

func (Mantle) rejects(f failure) bool { return Bedrock{}.rejects(f) }

// unwrap returns the request inside one that counts tokens. The rest is dropped.
func unwrap(body []byte) ([]byte, error) {
	if err := jsonedit.Check(body, requestLimits); err != nil {
		return nil, malformed("the body is refused: %v", err)
	}
	request, err := base64.StdEncoding.DecodeString(member(jsonedit.Get(jsonedit.Get(body, "input"), "invokeModel"), "body"))
	if err != nil || len(request) == 0 {
		return nil, malformed("input.invokeModel.body is not a request in base64")
	}
	return request, nil
}

func wrap(request []byte) []byte {
	return fmt.Appendf(nil, `{"input":{"invokeModel":{"body":"%s"}}}`, base64.StdEncoding.AppendEncode(nil, request))
}

// lookUp passes on a question about models. The CLI does without the answer, and
// a role often may not ask, so a failure says nothing of the run.
func (c *call) lookUp(w http.ResponseWriter, r *http.Request) error {
	req, err := c.newRequest(r, nil)
	if err != nil {
		return err
	}
	resp, err := c.Upstream.transport.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("cannot reach %s: %w", req.URL.Host, err)
	}
	defer resp.Body.Close()
	body, err := c.readAnswer(resp)
	if err != nil {
		return err
	}
	c.writeHeader(w, resp)
	_, err = w.Write(body)
	return err
}
