package gateway

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"sync"
)

var (
	vertexPath = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(
			`^/v1/projects/([^/]+)/locations/([^/]+)/publishers/anthropic/models/([^/:]+):(rawPredict|streamRawPredict)$`)
	})
	vertexClaude = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^claude-[a-z0-9@.-]+$`) })
)

// Vertex is Google's API, which has the project, the region and the model in the path.
type Vertex struct {
	Project string
	// Regions gives the base URL of each region that the host names.
	Regions map[string]*url.URL
}

func (v Vertex) route(r *http.Request, _ *url.URL) (route, error) {
	match := vertexPath().FindStringSubmatch(r.URL.Path)
	if r.Method != http.MethodPost || match == nil {
		return route{}, notServed("POST to :rawPredict and :streamRawPredict of Anthropic's models")
	}
	region, model, verb := match[2], match[3], match[4]
	base := v.Regions[region]
	if match[1] != v.Project || base == nil {
		return route{}, &Refusal{
			Status: http.StatusForbidden,
			Reason: fmt.Sprintf("the project %.64q in %.64q is not the host's project and region", match[1], region),
		}
	}
	models := base.JoinPath("projects", v.Project, "locations", region, "publishers/anthropic/models")
	target := models.JoinPath(url.PathEscape(model) + ":" + verb)
	if model == "count-tokens" && verb == "rawPredict" {
		return route{target: target, counting: true}, nil // its body names the model
	}
	return route{target: target, model: model}, nil
}

func (Vertex) admits(model string, _ bool) bool { return vertexClaude().MatchString(model) }

func (Vertex) rejects(failure) bool { return false }
