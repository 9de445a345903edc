package egress

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
)

const (
	token       = "Made-Up/t0ken+4f9a"
	placeholder = "sandboxrun-TOKEN-placeholder"
	end         = " HTTP/1.1\r\nHost: example.com\r\n"
)

var stars = strings.Repeat("*", len(token))

// readRig reads the requests to example.com and the names below it, which the test server's certificate is for.
type readRig struct {
	*rig
	// arrived has each request that reached the server, as text.
	arrived chan string
	roots   *x509.CertPool
}

func newReadRig(t *testing.T, secure bool, handler http.HandlerFunc, entries ...httprule.Entry) *readRig {
	t.Parallel()
	r := &readRig{arrived: make(chan string, 100), roots: x509.NewCertPool()}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if dump, err := httputil.DumpRequest(req, true); err == nil {
			r.arrived <- string(dump)
		}
		if handler != nil {
			handler(w, req)
		}
	}))
	upstream := &tls.Config{RootCAs: x509.NewCertPool()}
	if secure {
		server.StartTLS()
		upstream.RootCAs.AddCert(server.Certificate())
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	rules := httprule.ParseList(entries)
	require.Len(t, rules, len(entries))
	authority, err := NewAuthority(rules.Hosts())
	require.NoError(t, err)
	r.roots.AppendCertsFromPEM(authority.PEM())
	r.rig = newRig(t, server.Listener.Addr(), Config{
		HTTP: rules, Key: "network.http", Authority: authority, Secrets: NewSecrets(map[string]string{"TOKEN": token}),
		UpstreamTLS: func() *tls.Config { return upstream }, ServeProxy: true,
	}, "example.com", "example.com:22", "*.example.com")
	return r
}

func (r *readRig) secure(name string) net.Conn {
	return tls.Client(r.open(name, 443), &tls.Config{ServerName: name, RootCAs: r.roots})
}

// send returns the status of the answer to a request, and all that came back.
func send(t *testing.T, conn net.Conn, request string) (status int, all string) {
	t.Helper()
	go func() { _, _ = io.WriteString(conn, request) }()
	var raw strings.Builder
	in := bufio.NewReader(io.TeeReader(conn, &raw))
	for {
		answer, err := http.ReadResponse(in, nil)
		require.NoError(t, err, request)
		body, _ := io.ReadAll(answer.Body) // it may be cut off
		_ = answer.Body.Close()
		if answer.StatusCode >= http.StatusOK {
			return answer.StatusCode, raw.String() + "\nbody: " + string(body)
		}
	}
}

func basic(login string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(login)) }

func TestNoSpellingGetsARequestPastTheRules(t *testing.T) {
	r := newReadRig(t, true, nil, httprule.Entry{Host: "example.com", Methods: []string{"GET", "POST"}, Paths: []string{"/ok/**"}})
	form := func(body string) string {
		const head = "POST /ok" + end + "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: %d\r\n\r\n%s"
		return fmt.Sprintf(head, len(body), body)
	}
	for _, request := range []string{
		"PUT /ok" + end + "\r\n", "get /ok" + end + "\r\n", "TRACE /ok" + end + "\r\n", "OPTIONS *" + end + "\r\n",
		"CONNECT example.com:22" + end + "\r\n", "GET /ok/../no" + end + "\r\n", "GET /ok/..%2fno" + end + "\r\n",
		"GET https://other.example.com/ok" + end + "\r\n", "GET https:no/ok" + end + "\r\n",
		"GET /ok HTTP/1.1\r\nHost: other.example.com\r\n\r\n", "GET /ok HTTP/1.1\r\nHost: example.com:22\r\n\r\n",
		"GET /ok" + end + "X-HTTP-Method-Override: DELETE\r\n\r\n", "GET /ok" + end + "x_http_method: DELETE\r\n\r\n",
		"GET /ok" + end + "X-Original-URL: /no\r\n\r\n", "GET /ok?a=b&%5Fmethod=DELETE" + end + "\r\n",
		"GET /ok" + end + "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n", "GET /ok" + end + "Content-Length: 1\r\n\r\nx",
		form("a=b&_method=DELETE"), form("a=" + strings.Repeat("b", 100_000) + "&_method=DELETE"),
	} {
		conn := r.secure("example.com")
		status, all := send(t, conn, request)
		assert.Equal(t, http.StatusForbidden, status, "%.200s%s", request, all)
		event := <-r.events
		assert.IsType(t, &Denial{}, event.Err)
		assert.Equal(t, status, event.Status)
		_ = conn.Close()
		assert.Empty(t, (<-r.events).Method, "the connection has its own line")
	}

	status, _ := send(t, r.secure("example.com"), "GET /ok"+end+"Host: other.example.com\r\n\r\n")
	assert.Equal(t, http.StatusBadRequest, status)
	assert.Equal(t, errMalformed, r.denial())
	assert.Empty(t, talk(t, r.open("example.com", 22), "SSH-2.0-client\r\n"))
	assert.Contains(t, r.denial().Reason, "only HTTP/1")
	require.Error(t, tls.Client(r.open("example.com", 443), &tls.Config{ServerName: "other.example.com"}).Handshake())
	assert.Contains(t, r.denial().Reason, "TLS server name")
	assert.Empty(t, r.arrived)

	conn := r.secure("example.com")
	send(t, conn, "GET /no/..//ok/a%2Fb?c=d HTTP/1.1\r\nHost: EXAMPLE.com.:443\r\nX-Forwarded-Host: other.example.com\r\n"+
		"Connection: Upgrade\r\nUpgrade: h2c\r\nProxy-Authorization: x\r\n\r\n")
	assert.Equal(t, "GET /ok/a%2Fb?c=d"+end+"Accept-Encoding: identity\r\n\r\n", <-r.arrived)
	_, all := send(t, conn, "DELETE /ok/a"+end+"\r\n")
	assert.Contains(t, all, `add {host: "example.com", methods: [DELETE], paths: ["/ok/a"]} to network.http`)
}

func TestASecretGoesToOneHeaderOfOneHost(t *testing.T) {
	r := newReadRig(t, true, func(w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, "https://other.example.com/", http.StatusFound)
	},
		httprule.Entry{Host: "example.com", Paths: []string{"/in"}, Secret: "TOKEN"},
		httprule.Entry{Host: "example.com", Paths: []string{"/key"}, Secret: "TOKEN", Header: "x-api-key"},
		httprule.Entry{Host: "example.com"}, httprule.Entry{Host: "*.example.com"})
	for _, c := range []struct{ host, path, authorization, swapped string }{
		{"example.com", "/in", "Bearer " + placeholder, "Authorization: Bearer " + token},
		{"example.com", "/in", basic("me:" + placeholder), "Authorization: " + basic("me:"+token)},
		{"example.com", "/key", "Bearer " + placeholder, "X-Api-Key: " + token},
		{"example.com", "/other", "Bearer " + placeholder, ""},
		{"other.example.com", "/in", "Bearer " + placeholder, ""},
	} {
		status, _ := send(t, r.secure(c.host), fmt.Sprintf("GET %s?%s HTTP/1.1\r\nHost: %s\r\nAuthorization: %s\r\n"+
			"X-Api-Key: %[2]s\r\nCookie: %[2]s\r\n\r\n", c.path, placeholder, c.host, c.authorization))
		assert.Equal(t, http.StatusFound, status)
		arrived := <-r.arrived
		assert.Contains(t, arrived, c.swapped+"\r\n")
		assert.NotContains(t, strings.Replace(arrived, c.swapped, "", 1), token)
		assert.Empty(t, r.arrived, "the redirect was followed")
	}
}

func TestPlainHTTPGetsNoSecret(t *testing.T) {
	r := newReadRig(t, false, nil, httprule.Entry{Host: "example.com", Methods: []string{"PUT"}, Secret: "TOKEN"})
	const rest = end + "Authorization: " + placeholder + "\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
	send(t, r.open("example.com", 80), "PUT /a"+rest)
	assert.Contains(t, (<-r.events).Warning, "TOKEN was not sent")
	send(t, r.openAddr(ProxyAddr), "PUT http://example.com/a"+rest)
	for range 2 {
		assert.Regexp(t, "(?s)^PUT /a .*"+placeholder+".*\r\nhi\r\n", <-r.arrived)
	}
	status, _ := send(t, r.openAddr(ProxyAddr), "POST http://example.com/a"+rest)
	assert.Equal(t, http.StatusForbidden, status)
}

func TestAHostThatIsNotTrustedGetsNothing(t *testing.T) {
	r := newReadRig(t, true, nil, httprule.Entry{Host: "example.com", Secret: "TOKEN"})
	r.config.UpstreamTLS().RootCAs = x509.NewCertPool()
	status, all := send(t, r.secure("example.com"), "GET /"+end+"Authorization: "+placeholder+"\r\n\r\n")
	assert.Equal(t, http.StatusBadGateway, status)
	assert.Contains(t, all, "set SSL_CERT_FILE")
	assert.Empty(t, r.arrived)
}

func quote(w http.ResponseWriter, req *http.Request) {
	quoted := req.Header.Get("Authorization")
	switch how := req.URL.Path[1:]; how {
	case "gzip", "deflate":
		w.Header().Set("Content-Encoding", how)
		packer := map[string]io.WriteCloser{"gzip": gzip.NewWriter(w), "deflate": zlib.NewWriter(w)}[how]
		_, _ = io.WriteString(packer, quoted)
		_ = packer.Close()
	case "br":
		w.Header().Set("Content-Encoding", "br")
		_, _ = io.WriteString(w, quoted)
	case "header":
		w.Header().Set("Link", quoted)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Location", "/?"+url.QueryEscape(token))
	case "trailer":
		w.Header().Set("Trailer", "Told")
		w.(http.Flusher).Flush()
		w.Header().Set("Told", quoted)
		w.Header().Set(http.TrailerPrefix+"Untold", quoted)
	case "bytes":
		for _, b := range []byte(quoted) {
			_, _ = w.Write([]byte{b})
			w.(http.Flusher).Flush()
		}
	case "range":
		http.ServeContent(w, req, "", time.Time{}, strings.NewReader(quoted))
	case "malformed":
		conn, _, _ := w.(http.Hijacker).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n"+quoted+"\r\n\r\n")
		_ = conn.Close()
	}
}

func TestAnAnswerThatQuotesTheSecretIsMasked(t *testing.T) {
	r := newReadRig(t, true, quote, httprule.Entry{Host: "example.com", Secret: "TOKEN"})
	forms := []string{placeholder, basic(":" + placeholder), basic("a:" + placeholder), basic("me:" + placeholder)}
	for _, authorization := range forms {
		for _, how := range strings.Fields("gzip deflate header trailer bytes range br malformed") {
			status, all := send(t, r.secure("example.com"),
				"GET /"+how+end+"Accept-Encoding: br, gzip\r\nRange: bytes=0-9\r\nAuthorization: "+authorization+"\r\n\r\n")
			assert.Contains(t, <-r.arrived, "Accept-Encoding: gzip\r\n")
			assert.Equal(t, how == "br" || how == "malformed", status == http.StatusBadGateway, all)
			assert.Equal(t, how != "br", strings.Contains(all, stars), all)
			for _, form := range Forms(token) {
				assert.NotContains(t, all, form[:8], how)
			}
		}
	}
}

func TestLargeBodiesArriveWhole(t *testing.T) {
	r := newReadRig(t, true, func(w http.ResponseWriter, req *http.Request) { _, _ = io.Copy(w, req.Body) },
		httprule.Entry{Host: "example.com", Methods: []string{"POST"}})
	body := strings.Repeat("0123456789"+token, 100_000)
	_, all := send(t, r.secure("example.com"),
		fmt.Sprintf("POST /%sConnection: close\r\nContent-Length: %d\r\n\r\n%s", end, len(body), body))
	assert.True(t, strings.HasSuffix(all, "\nbody: "+strings.ReplaceAll(body, token, stars)))
}

func TestAnEventIsNotHeldBack(t *testing.T) {
	r := newReadRig(t, true, func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.WriteString(w, "data: "+token+"\n\n")
		w.(http.Flusher).Flush()
		<-req.Context().Done()
	}, httprule.Entry{Host: "example.com"})
	conn := r.secure("example.com")
	_, err := io.WriteString(conn, "GET /"+end+"\r\n")
	require.NoError(t, err)
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // it never ends
	require.NoError(t, err)
	expect(t, answer.Body, "data: "+stars+"\n\n")
	r.Close()
	assert.Equal(t, "GET", (<-r.events).Method, "a request that is cut off is audited too")
}

func TestMaskingIsTheSameHoweverABodyIsCut(t *testing.T) {
	secrets := NewSecrets(map[string]string{"A": "abcabc", "B": "abcabcde/f", "C": "cdefgh"})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"abc", "de", "/f", `\/f`, "fgh", "\n"})).Draw(t, "text"), "")
		stream := maskedStream{Secrets: secrets}
		var got bytes.Buffer
		for rest := []byte(text); len(rest) > 0; {
			n := rapid.IntRange(0, len(rest)).Draw(t, "piece")
			got.Write(stream.next(rest[:n]))
			rest = rest[n:]
		}
		got.Write(stream.rest())
		require.Equal(t, secrets.mask(text), got.String())
		require.NotRegexp(t, `abcabc|cdefgh`, got.String())
	})
	assert.Equal(t, "x-**********", secrets.mask("x-Abcabcde/F"))
}

func TestTheAuthorityVouchesOnlyForItsHosts(t *testing.T) {
	hosts, err := hostrule.ParseList([]string{"a.test", "*.b.test", "localhost:1", "192.0.2.7"})
	require.NoError(t, err)
	authority, err := NewAuthority(hosts)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.PEM())
	for name, valid := range map[string]bool{
		"a.test": true, "x.y.b.test": true, "localhost": true, "192.0.2.7": true, "c.test": false, "192.0.2.8": false,
	} {
		made, err := authority.certify(hostrule.Host(name))
		require.NoError(t, err)
		leaf, err := x509.ParseCertificate(made.Certificate[0])
		require.NoError(t, err)
		_, err = leaf.Verify(x509.VerifyOptions{DNSName: name, Roots: roots})
		assert.Equal(t, valid, err == nil, "%s: %v", name, err)
	}

	forms, err := authority.KeyForms()
	require.NoError(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(authority.key)
	require.NoError(t, err)
	assert.Contains(t, string(der), forms[0])
	assert.Contains(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), forms[2])
}
