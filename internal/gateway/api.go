package gateway

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const (
	messagesPath    = "/v1/messages"
	countTokensPath = "/v1/messages/count_tokens"
)

// API is the form in which a provider takes requests: [Messages], [Bedrock] or [Vertex].
type API interface {
	// route reads a request's method and path. Its error is a *Refusal.
	route(r *http.Request, base *url.URL) (route, error)
	// admits reports whether a model may be invoked. named says that the host has named it.
	admits(model string, named bool) bool
	// rejects reports whether a failure other than a 401 means that the credential is not accepted.
	rejects(f failure) bool
}

// route is a request as an API has understood it.
type route struct {
	// target is built on the host. No part of it but the model's id is the sandbox's.
	target *url.URL
	// model is set if the path names one.
	model string
	// counting says that the request only counts tokens, which is free.
	counting bool

	// These are Bedrock's: a GET that describes models, a request that lies in
	// base64 inside the body, and an answer in AWS's event stream.
	lookup, wrapped, framed bool
}

// Messages is Anthropic's own API, which Mantle and Foundry speak too.
type Messages struct {
	// Claude matches the ids that may be invoked. If it is nil, any may.
	Claude *regexp.Regexp
	// Deployments says that customers name their models, so that any which the host names may be invoked too.
	Deployments bool
}

func (Messages) route(r *http.Request, base *url.URL) (route, error) {
	if r.Method != http.MethodPost || r.URL.Path != messagesPath && r.URL.Path != countTokensPath {
		return route{}, notServed("POST " + messagesPath + " and " + countTokensPath)
	}
	target := base.JoinPath(r.URL.Path)
	if r.URL.Query().Get("beta") == "true" {
		target.RawQuery = strings.TrimPrefix(target.RawQuery+"&beta=true", "&")
	}
	return route{target: target, counting: r.URL.Path == countTokensPath}, nil
}

func (m Messages) admits(model string, named bool) bool {
	return m.Claude == nil || m.Claude.MatchString(model) || m.Deployments && named
}

func (Messages) rejects(failure) bool { return false }

func notServed(served string) *Refusal {
	return &Refusal{Status: http.StatusNotFound, Reason: "only " + served + " are served"}
}

// checkModel keeps a process inside from invoking all that the host's credential can.
func (c *call) checkModel(model string) error {
	named := slices.Contains(c.Models, model) || slices.Contains(c.Upstream.Models, model)
	if c.Upstream.API.admits(model, named) {
		return nil
	}
	return &Refusal{
		Status: http.StatusForbidden,
		Reason: fmt.Sprintf("%.200q is not the id of a Claude model at this provider: "+
			"an ARN or a deployment must be named in agent.model, or in one of the host's variables for models", model),
	}
}
