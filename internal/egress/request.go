package egress

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/egress/hostnet"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
)

// Headers are compared in lower case and with - for _, as many servers do.
var (
	// Frameworks let these stand for the request's own method or path.
	overrideHeader = regexp.MustCompile(
		`^(x-)?(http-)?method(-override)?$|^x-(original|rewrite|override|forwarded)-(url|uri|method)$`)
	// These would name another host, or have a proxy answer in the host's place.
	droppedHeader = regexp.MustCompile(
		`^(x-forwarded-.*|x-(original-)?host|x-http-host-override|forwarded|max-forwards|upgrade|connection|http2-settings)$`)

	errOverride = &Denial{Reason: "a request may not override its own method or path"}
)

func plainName(header string) string { return strings.ReplaceAll(strings.ToLower(header), "_", "-") }

// ServeHTTP judges one request, and passes it on or says why not.
func (r *reader) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.unread = false
	start := time.Now()
	event := Event{Host: r.to.String(), Method: req.Method, Path: req.URL.EscapedPath()}
	a := &answer{ResponseWriter: w, body: maskedStream{Secrets: r.config.Secrets}}
	defer func() { // also when the proxy aborts an answer that broke off
		event.Status = a.status
		event.Received = a.written
		event.Duration = time.Since(start)
		r.config.Report(event)
	}()
	fail := func(_ http.ResponseWriter, _ *http.Request, err error) {
		event.Err = r.explain(a, req, err)
	}
	to, passing, err := r.judge(req)
	if err != nil {
		fail(a, req, err)
	} else {
		event.Path = to.EscapedPath()
		proxy := httputil.ReverseProxy{
			Rewrite:   func(p *httputil.ProxyRequest) { event.Warning = r.rewrite(p.Out, to, passing) },
			Transport: r.transport, ModifyResponse: r.admit, ErrorHandler: fail,
			FlushInterval: -1, BufferPool: bufferPool{}, ErrorLog: unlogged,
		}
		proxy.ServeHTTP(a, req)
	}
	a.finish()
}

// judge returns where a request goes and the rules that let it, or a *Denial.
func (r *reader) judge(req *http.Request) (to *url.URL, passing httprule.List, err error) {
	to = &url.URL{Scheme: r.scheme, RawPath: req.URL.EscapedPath(), RawQuery: req.URL.RawQuery}
	if to.Host, err = r.authority(req.Host); err != nil {
		return nil, nil, err
	}
	if err := checkForm(req); err != nil {
		return nil, nil, err
	}
	var unmatchable error
	if slices.ContainsFunc(r.rules, func(rule httprule.Rule) bool { return rule.Paths != nil }) {
		to.RawPath, unmatchable = httprule.Normalise(to.RawPath)
	}
	if to.Path, err = url.PathUnescape(to.RawPath); err != nil {
		return nil, nil, errMalformed
	}
	passing = r.rules.Passing(req.Method, to.RawPath)
	switch {
	case len(passing) > 0:
		return to, passing, checkBody(req)
	case unmatchable != nil:
		return nil, nil, &Denial{Reason: unmatchable.Error()}
	case req.Method == http.MethodTrace:
		return nil, nil, &Denial{Reason: "no rule can allow TRACE"}
	}
	return nil, nil, r.noRule(req.Method, to.RawPath)
}

func (r *reader) noRule(method, path string) *Denial {
	entry := r.to.host.Entry(r.to.port)
	rule := fmt.Sprintf("{host: %q, methods: [%.30s], paths: [%.300q]}", entry, method, path)
	return &Denial{
		Reason: fmt.Sprintf("no rule for %s allows %.30s %.300s: to allow it, add %s to %s", entry, method, path, rule, r.config.Key),
	}
}

// authority returns the Host header that the server gets, if the client's names the target.
func (r *reader) authority(header string) (string, error) {
	name := string(r.to.host)
	if header != "" { // HTTP/1.0 has none
		given, port, errPort := hostrule.SplitPort(header)
		host, errHost := hostrule.ParseHost(given)
		if errPort != nil || errHost != nil || host != r.to.host || port != 0 && port != r.to.port {
			return "", &Denial{Reason: fmt.Sprintf("the Host header is %.256q, not %s", header, r.to)}
		}
		if address := net.ParseIP(strings.Trim(given, "[]")); address != nil {
			name = address.String() // A certificate for 127.0.0.1 need not be one for localhost.
		}
	}
	usualPort := map[string]string{"http": ":80", "https": ":443"}[r.scheme]
	return strings.TrimSuffix(net.JoinHostPort(name, strconv.Itoa(int(r.to.port))), usualPort), nil
}

// checkForm refuses a request that a server could take for another than we do.
func checkForm(req *http.Request) error {
	for name := range req.Header {
		if overrideHeader.MatchString(plainName(name)) {
			return errOverride
		}
	}
	// An offer of HTTP/2 is dropped, and the client goes on without.
	upgrade := req.Header.Get("Upgrade")
	switch {
	case req.Method == http.MethodConnect, req.URL.Opaque != "", req.RequestURI == "*":
		return &Denial{Reason: "a request must name a path"}
	case upgrade != "" && upgrade != "h2c":
		return &Denial{Reason: "a host under http takes no upgrade, such as to WebSocket, since no rule could judge what follows"}
	case (req.Method == http.MethodGet || req.Method == http.MethodHead) && req.ContentLength != 0:
		return &Denial{Reason: "a GET or HEAD request may have no body, which a server could take for the next request"}
	}
	return new(formFields).check([]byte(req.URL.RawQuery))
}

// checkBody looks for an override in a posted form: in its start now, and in the rest as it is sent.
func checkBody(req *http.Request) error {
	kind := strings.ToLower(strings.Join(req.Header.Values("Content-Type"), ","))
	if req.Method != http.MethodPost || req.ContentLength == 0 || kind != "" && !strings.Contains(kind, "x-www-form-urlencoded") {
		return nil
	}
	body := bufio.NewReader(&formFields{from: req.Body})
	if _, err := body.Peek(body.Size()); errors.Is(err, errOverride) {
		return err
	}
	req.Body = io.NopCloser(body)
	return nil
}

// formFields fails at a field that frameworks take for the request's method.
type formFields struct {
	from    io.Reader
	name    []byte
	inValue bool
	err     error
}

var overrideField = regexp.MustCompile(`(?i)^ *([_.]method|\$httpMethod|x-http-method(-override)?)($|[\[\x00])`)

func (f *formFields) Read(p []byte) (n int, err error) {
	if f.err != nil {
		return 0, f.err
	}
	n, f.err = f.from.Read(p)
	if err := f.check(p[:n]); err != nil {
		f.err = err
		return 0, err
	}
	return n, f.err
}

func (f *formFields) check(piece []byte) error {
	const longestName = 100
	for _, b := range piece {
		switch {
		case b == '&' || b == ';':
			f.name = f.name[:0]
			f.inValue = false
		case f.inValue:
		case b == '=':
			f.inValue = true
			if name, _ := url.QueryUnescape(string(f.name)); overrideField.MatchString(name) {
				return errOverride
			}
		case len(f.name) < longestName:
			f.name = append(f.name, b)
		}
	}
	return nil
}

// rewrite makes out the request that the host is to see. It returns a warning if a secret was wanted and not given.
func (r *reader) rewrite(out *http.Request, to *url.URL, passing httprule.List) (warning string) {
	out.URL = to
	out.Host = to.Host
	out.Trailer = nil
	for name := range out.Header {
		if droppedHeader.MatchString(plainName(name)) {
			delete(out.Header, name)
		}
	}
	if r.masks() {
		askForReadable(out.Header)
	}
	if slices.ContainsFunc(r.rules, func(rule httprule.Rule) bool { return rule.Secret != "" }) {
		out.Header.Del("Range") // An answer that quotes the secret could be fetched a few bytes at a time.
	}
	for _, rule := range passing {
		switch {
		case rule.Secret == "":
		case r.scheme == "https" || r.to.host == hostrule.Localhost:
			r.config.Secrets.swap(out.Header, rule)
		case r.config.Secrets.swap(out.Header.Clone(), rule):
			warning = fmt.Sprintf("%s was not sent to %s, since the request was not encrypted: use https://", rule.Secret, r.to)
		}
	}
	return warning
}

// explain answers a request that was denied or failed, and returns what the audit should say.
func (r *reader) explain(a *answer, req *http.Request, err error) error {
	status := http.StatusForbidden
	err = r.to.dialError(err)
	if _, denied := errors.AsType[*Denial](err); !denied {
		if req.Context().Err() != nil {
			return nil //nolint:nilerr // The client has gone.
		}
		status = http.StatusBadGateway
		if fix := hostnet.Fix(err); fix != "" {
			err = fmt.Errorf("%w: %s", err, fix)
		}
		err = errors.New(r.config.Secrets.mask(err.Error())) // it may quote the host's answer
	}
	a.Header().Set("Npm-Notice", "sandboxrun: "+err.Error()) // npm shows this, and not the body
	http.Error(a, "sandboxrun: "+err.Error(), status)
	return err
}
