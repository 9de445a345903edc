package egress

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

func TestDNS(t *testing.T) {
	r := newRig(t, nil, Config{}, "pkg.example.com", "*.bücher.example")
	first := r.ask("pkg.example.com", dnsmessage.TypeA).Answers[0].Body
	assert.Equal(t, first, r.ask("PKG.Example.com", dnsmessage.TypeA).Answers[0].Body)
	assert.NotEqual(t, first, r.ask("a.xn--bcher-kva.example", dnsmessage.TypeA).Answers[0].Body)
	for _, kind := range []dnsmessage.Type{dnsmessage.TypeAAAA, dnsmessage.TypeTXT} {
		reply := r.ask("pkg.example.com", kind)
		assert.Equal(t, dnsmessage.RCodeSuccess, reply.RCode)
		assert.Empty(t, reply.Answers)
	}
	for _, quiet := range []string{evidence.DeniedName, "1.0.0.127.in-addr.arpa"} {
		assert.Equal(t, dnsmessage.RCodeNameError, r.ask(quiet, dnsmessage.TypeA).RCode)
	}
	assert.Empty(t, r.events)
	assert.Equal(t, []hostrule.Host{"a.xn--bcher-kva.example", "pkg.example.com"}, r.Unused())

	for name, entry := range map[string]string{"x.pkg.example.com": "x.pkg.example.com", "0x7f.1": "", "a;rm -rf": ""} {
		assert.Equal(t, dnsmessage.RCodeNameError, r.ask(name, dnsmessage.TypeA).RCode)
		assert.Equal(t, entry, r.denial().Entry)
	}
	r.Close()
	assert.Equal(t, dnsmessage.RCodeNameError, r.ask("pkg.example.com", dnsmessage.TypeA).RCode)
}

func TestDNSSurvivesAnyPacket(t *testing.T) {
	r := newRig(t, nil, Config{})
	r.config.Report = func(Event) {}
	rapid.Check(t, func(t *rapid.T) {
		header := []byte{0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0}
		body := rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 2, 12, '.', 'a', 0xc0, 0xff}), 0, 20).Draw(t, "body")
		if packet := r.Answer(append(header, body...)); packet != nil {
			var reply dnsmessage.Message
			require.NoError(t, reply.Unpack(packet))
			require.Equal(t, dnsmessage.RCodeNameError, reply.RCode)
		}
	})
}

func TestWildcardNamesAreCapped(t *testing.T) {
	r := newRig(t, nil, Config{}, "*.example.com:22")
	for i := range maxNames {
		require.Len(t, r.ask(fmt.Sprintf("n%d.example.com", i), dnsmessage.TypeA).Answers, 1)
	}
	assert.Equal(t, dnsmessage.RCodeServerFailure, r.ask("more.example.com", dnsmessage.TypeA).RCode)
	assert.ErrorContains(t, (<-r.events).Err, "500 different")
}

func TestTLSServerName(t *testing.T) {
	server := serveTLS(t)
	r := newRig(t, server.Listener.Addr(), Config{}, "example.com", "example.com:6380", "other.example.com")
	handshake := func(port int, name string) error {
		config := server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
		config.ServerName = name // an address sends no name
		conn := tls.Client(r.open("example.com", port), config)
		defer conn.Close()
		return conn.Handshake()
	}
	for name, port := range map[string]int{"EXAMPLE.com": 443, "127.0.0.1": 6380} {
		require.NoError(t, handshake(port, name))
		require.NoError(t, (<-r.events).Err)
	}
	for name, port := range map[string]int{"other.example.com": 443, "127.0.0.1": 443, "evil.example": 6380} {
		require.ErrorContains(t, handshake(port, name), "access denied")
		assert.Contains(t, r.denial().Reason, "TLS server name")
	}
	assert.Empty(t, r.Unused())
}

func TestHTTPIsPassedOn(t *testing.T) {
	r := newRig(t, serveTCP(t, echo), Config{}, "example.com")
	const host = "Host: Example.com.:80\r\n"
	for sent, want := range map[string]string{
		"GET /a%2Fb?c HTTP/1.1\r\n" + host + "\r\nPUT / HTTP/1.1\r\n" + host + "Content-Length: 2\r\n\r\nhi": "",
		"POST / HTTP/1.1\r\n" + host + "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n":              "",
		"GET / HTTP/1.1\r\n" + host + "Upgrade: websocket\r\n\r\n\x81\x80mask":                               "",

		"GET / HTTP/1.0\n\n": "GET / HTTP/1.0\r\nHost: example.com:80\r\n\r\n",
		"GET http://example.com HTTP/1.1\r\nHost: evil.example\r\nHost : evil.example\r\nUpgrade: h2c\r\n\r\n": "" +
			"GET / HTTP/1.1\r\nHost: example.com\r\n\r\n",
		"POST / HTTP/1.1\r\n" + host + "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": "" +
			"POST / HTTP/1.1\r\n" + host + "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
	} {
		if want == "" {
			want = sent
		}
		assert.Equal(t, want, talk(t, r.open("example.com", 80), sent))
		event := <-r.events
		require.NoError(t, event.Err)
		assert.EqualValues(t, []int{len(want), len(want)}, []int{int(event.Sent), int(event.Received)})
	}
}

func TestHTTPForAnotherHostNeverArrives(t *testing.T) {
	arrived := make(chan string)
	server := serveTCP(t, func(conn net.Conn) {
		data, _ := io.ReadAll(conn)
		arrived <- string(data)
	})
	r := newRig(t, server, Config{}, "example.com")
	const good, evil = "GET / HTTP/1.1\r\nHost: example.com\r\n", "GET / HTTP/1.1\r\nHost: evil.example\r\n\r\n"
	for _, sent := range []string{
		evil,
		"\r\n" + evil,
		good + "\r\n" + evil,
		good + "Upgrade: websocket\r\n\r\n" + evil,
		good + "Host: evil.example\r\n\r\n",
		good + "X: " + strings.Repeat("evil", maxHead) + "\r\n\r\n",
		"GET http://evil.example/ HTTP/1.1\r\nHost: example.com\r\n\r\n",
		"CONNECT evil.example:443 HTTP/1.1\r\nHost: example.com\r\n\r\n",
		"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\nevil",
		"\x16\x03\x01\x00\x04\x01evil",
	} {
		talk(t, r.open("example.com", 80), sent)
		assert.NotContains(t, <-arrived, "evil")
		assert.Empty(t, r.denial().Entry, "%.80q", sent)
	}
	assert.Contains(t, talk(t, r.open("example.com", 80), evil), "403 Forbidden")
	<-arrived
}

func TestOtherProtocolsPassOnOtherPorts(t *testing.T) {
	r := newRig(t, serveTCP(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, "hello")
		echo(conn)
	}), Config{}, "db.example.com:5432", "localhost:6379")
	for _, message := range []string{"PING", "GET key\r\n", "\x16\x00", strings.Repeat("\x00large", 1<<17)} {
		for _, conn := range []*net.TCPConn{r.open("db.example.com", 5432), r.open("localhost", 6379)} {
			expect(t, conn, "hello")
			go func() { _, _ = io.WriteString(conn, message) }()
			expect(t, conn, message)
		}
	}
}

func TestCloseEndsConnectionsAndReportsThem(t *testing.T) {
	r := newRig(t, serveTCP(t, echo), Config{}, "localhost:6379")
	conn := r.open("localhost", 6379)
	_, err := io.WriteString(conn, "x")
	require.NoError(t, err)
	expect(t, conn, "x")
	r.Close()
	require.Len(t, r.events, 1)
	_, err = conn.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
}

// "LOCALHOST" is not hostrule.Localhost, so it is dialled as a name, which the
// hosts file sends to loopback.
func TestNameNeverLeadsToLoopback(t *testing.T) {
	server := serveTCP(t, echo)
	everything, err := hostrule.ParseRanges([]string{"0.0.0.0/0", "::/0"})
	require.NoError(t, err)
	dial, port := dialDirect(everything), netip.MustParseAddrPort(server.String()).Port()

	conn, err := dial(t.Context(), target{hostrule.Localhost, port})
	require.NoError(t, err)
	require.NoError(t, conn.Close())

	_, err = dial(t.Context(), target{"LOCALHOST", port})
	var refused *hostrule.AddressError
	assert.ErrorAs(t, err, &refused)
}

func TestProxyInside(t *testing.T) {
	r := newRig(t, serveTCP(t, echo), Config{ServeProxy: true}, "192.0.2.7:8080")
	assert.Equal(t, "HTTP/1.1 200 OK\r\n\r\nraw",
		talk(t, r.openAddr(ProxyAddr), "CONNECT [::ffff:c000:207]:8080 HTTP/1.1\r\n\r\nraw"))
	assert.Equal(t, "GET /x HTTP/1.1\r\nHost: 192.0.2.7:8080\r\nConnection: close\r\n\r\n",
		talk(t, r.openAddr(ProxyAddr), "GET http://192.0.2.7:8080/x HTTP/1.1\r\nProxy-Connection: keep-alive\r\n\r\n"))
	require.NoError(t, (<-r.events).Err)
	require.NoError(t, (<-r.events).Err)

	for request, entry := range map[string]string{
		"CONNECT 192.0.2.7:22":         "192.0.2.7:22",
		"CONNECT Other.example.:443":   "other.example",
		"GET http://127.0.0.1:2375/":   "localhost:2375",
		"GET http://169.254.169.254/":  "",
		"GET http://3221225991:8080/":  "",
		"GET https://192.0.2.7:8080/x": "",
	} {
		assert.Contains(t, talk(t, r.openAddr(ProxyAddr), request+" HTTP/1.1\r\n\r\n"), "403 Forbidden")
		assert.Equal(t, entry, r.denial().Entry, request)
	}
}
