package egress

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/egress/hostnet"
)

// masks reports whether the run has secrets to look for in answers.
func (r *reader) masks() bool { return r.config.Secrets.longest > 0 }

// askForReadable accepts only a compression that we can look into.
func askForReadable(header http.Header) {
	accepted := "identity"
	if strings.Contains(header.Get("Accept-Encoding"), "gzip") {
		accepted = "gzip"
	}
	header.Set("Accept-Encoding", accepted)
}

// admit refuses an answer that could not be masked, and unpacks a compressed one.
func (r *reader) admit(answer *http.Response) (err error) {
	if answer.StatusCode == http.StatusSwitchingProtocols {
		return errors.New("it switched protocols unasked")
	}
	if answer.StatusCode == http.StatusProxyAuthRequired {
		return hostnet.ErrProxyLogin
	}
	if !r.masks() || answer.Body == http.NoBody {
		return nil
	}
	var unpacked io.Reader
	switch encoding := strings.Join(answer.Header.Values("Content-Encoding"), ","); strings.ToLower(encoding) {
	case "", "identity":
		return nil
	case "gzip", "x-gzip":
		unpacked, err = gzip.NewReader(answer.Body)
	case "deflate":
		unpacked, err = zlib.NewReader(answer.Body)
	default:
		return fmt.Errorf("its answer is encoded as %.200q, in which no secret could be masked", r.config.Secrets.mask(encoding))
	}
	if errors.Is(err, io.EOF) {
		unpacked = http.NoBody
	} else if err != nil {
		return err
	}
	answer.Body = struct {
		io.Reader
		io.Closer
	}{unpacked, answer.Body}
	answer.ContentLength = -1
	answer.Header.Del("Content-Encoding")
	answer.Header.Del("Content-Length")
	return nil
}

// answer masks all that a client is sent. It has no Unwrap, so nothing can write past it.
type answer struct {
	http.ResponseWriter
	body    maskedStream
	status  int
	written int64
}

// WriteHeader is also called for each interim answer.
func (a *answer) WriteHeader(status int) {
	a.status = status
	a.body.maskHeader(a.Header())
	if _, typed := a.Header()["Content-Type"]; !typed {
		a.Header()["Content-Type"] = nil // or the server would guess one
	}
	a.ResponseWriter.WriteHeader(status)
}

func (a *answer) Write(p []byte) (int, error) {
	if _, err := a.ResponseWriter.Write(a.body.next(p)); err != nil {
		return 0, err
	}
	a.written += int64(len(p))
	return len(p), nil
}

func (a *answer) FlushError() error { return http.NewResponseController(a.ResponseWriter).Flush() }

// finish sends the end of a whole body, and masks the trailers.
func (a *answer) finish() {
	if rest := a.body.rest(); len(rest) > 0 {
		_, _ = a.ResponseWriter.Write(rest) // the client may have gone
	}
	a.body.maskHeader(a.Header())
}

type bufferPool struct{}

func (bufferPool) Get() []byte  { return buffers.Get().(*[128 << 10]byte)[:] }
func (bufferPool) Put(b []byte) { buffers.Put((*[128 << 10]byte)(b)) }
