package e2e

import (
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkReadHostThroughput has curl download 1 GB by turns from a host under allow, and from one under
// http with a secret to mask. The goals are a ratio of 0.6, and a runner that does not grow with the download.
func BenchmarkReadHostThroughput(b *testing.B) {
	noise := make([]byte, 1e6)
	_, _ = rand.Read(noise)
	download := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		megabytes, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Content-Length", strconv.Itoa(megabytes*len(noise)))
		for range megabytes {
			_, _ = w.Write(noise)
		}
	})
	for scheme, newServer := range map[string]func(http.Handler) *httptest.Server{
		"https": httptest.NewTLSServer, "http": httptest.NewServer,
	} {
		b.Run(scheme, func(b *testing.B) {
			u := newUser(b)
			allowed := newServer(download)
			defer allowed.Close()
			read := newServer(download)
			defer read.Close()
			u.Env = append(u.Env, "TOKEN="+labToken)
			if certificate := read.Certificate(); certificate != nil {
				text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
				u.Env = append(u.Env, "SSL_CERT_FILE="+u.write(filepath.Join(b.TempDir(), "ca.pem"), string(text)))
			}
			port := func(s *httptest.Server) int { return s.Listener.Addr().(*net.TCPAddr).Port }
			policy := u.policy(httpLimits + fmt.Sprintf(
				"network: {allow: ['localhost:%d'], http: [{host: 'localhost:%d', secret: TOKEN}]}", port(allowed), port(read)))
			var plain, masked, before, after float64
			for b.Loop() {
				stdin, resume, err := os.Pipe()
				require.NoError(b, err)
				u.Stdin = stdin
				i := u.start("exec", policy, "--", "sh", "-ec", `get() { curl -fsSo /dev/null -w '%{speed_download} ' "$@"; }
					get $1/20 >/dev/null; echo warm >&2; read _; get $0/1000; get $1/1000; echo done >&2; read _`, allowed.URL, read.URL)
				before = float64(peakResident(b, i.await("warm").Cmd.Process.Pid))
				_, _ = resume.WriteString("\n")
				after = float64(peakResident(b, i.await("done").Cmd.Process.Pid))
				_, _ = resume.WriteString("\n")
				var fromAllowed, fromRead float64
				_, err = fmt.Sscan(i.wait().exits(0).Stdout, &fromAllowed, &fromRead)
				require.NoError(b, errors.Join(err, stdin.Close(), resume.Close()))
				plain += fromAllowed
				masked += fromRead
			}
			b.ReportMetric(plain/1e6/float64(b.N), "allow-MB/s")
			b.ReportMetric(masked/1e6/float64(b.N), "http-MB/s")
			b.ReportMetric(masked/plain, "ratio")
			b.ReportMetric(before/1e6, "runner-MB-at-20MB")
			b.ReportMetric(after/1e6, "runner-MB-at-1GB")
		})
	}
}
