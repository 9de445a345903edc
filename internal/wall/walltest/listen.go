package walltest

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
)

// A call is a connection that waits for the host to accept it.
type call func(*wire.Stream)

func (c *container) calls(address string) (calls chan call) {
	c.engine.locked(func() {
		if c.waiting[address] == nil {
			c.waiting[address] = make(chan call)
		}
		calls = c.waiting[address]
	})
	return calls
}

func (c *container) accept(s *wire.Stream, address string, answer func(wire.Accepted)) error {
	select {
	case use := <-c.calls(address):
		answer(wire.Accepted{Local: address, Remote: address})
		use(s)
	case <-c.gone:
	}
	return nil
}

// Ask sends a request to where the host listens in the sandbox, and drops the answer's body.
func (p Process) Ask(request *http.Request) (status int, err error) {
	done := make(chan struct{})
	exchange := func(s *wire.Stream) {
		defer close(done)
		var response *http.Response
		if err = request.Write(s); err == nil {
			response, err = http.ReadResponse(bufio.NewReader(s), request)
		}
		if err == nil {
			defer response.Body.Close()
			status = response.StatusCode
			_, err = io.Copy(io.Discard, response.Body)
		}
	}
	select {
	case p.container.calls(request.URL.Host) <- exchange:
		<-done
		return status, err
	case <-p.Gone:
		return 0, net.ErrClosed
	}
}
