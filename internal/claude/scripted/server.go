package scripted

import (
	"net"
	"net/http"
)

// Key is the credential that Server.Getenv gives. The model checks none.
const Key = "scripted-model-needs-no-key"

// Server is a Model that listens on the host's loopback.
type Server struct {
	URL    string
	server http.Server
}

// Serve starts a server for m.
func (m *Model) Serve() (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Server{URL: "http://" + listener.Addr().String(), server: http.Server{Handler: m}}
	go func() { _ = s.server.Serve(listener) }() // it ends with Close
	return s, nil
}

// Getenv stands in for an environment that names this server and nothing else.
func (s *Server) Getenv(name string) string {
	return map[string]string{"ANTHROPIC_BASE_URL": s.URL, "ANTHROPIC_API_KEY": Key}[name]
}

// Close stops the server, and ends the requests that are under way.
func (s *Server) Close() error { return s.server.Close() }
