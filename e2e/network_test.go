package e2e

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

// serveTCP handles connections on the host's loopback, and returns the port.
func serveTCP(t testing.TB, handle func(net.Conn)) int {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

func greet(conn net.Conn) { _, _ = io.WriteString(conn, "hello\n") }

func TestOnePortOfTheHostIsForwarded(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		// Nobody is answered until all are connected and have finished sending.
		const connections = 200
		var all sync.WaitGroup
		all.Add(connections)
		echo := serveTCP(t, func(conn net.Conn) {
			data, _ := io.ReadAll(conn)
			all.Done()
			all.Wait()
			_, _ = conn.Write(data)
		})
		other := serveTCP(t, func(net.Conn) { t.Error("a port that is not allowed was reached") })
		u.write("client.py", `
import socket, sys
count, echo, other = map(int, sys.argv[1:])
sockets = [socket.create_connection(("localhost", echo)) for _ in range(count)]
for n, s in enumerate(sockets):
    s.sendall(b"%d," % n * 1000)
    s.shutdown(socket.SHUT_WR)
print(sum(s.makefile("rb").read() == b"%d," % n * 1000 for n, s in enumerate(sockets)))
for address in ("127.0.0.1", other), ("pkg.test", 443):
    try:
        socket.create_connection(address)
    except OSError as error:
        print(type(error).__name__)
`)
		i := u.sh(fmt.Sprintln("python3 client.py", connections, echo, other), fmt.Sprint("--allow-host=localhost:", echo)).exits(0)
		assert.Equal(t, "200\nConnectionRefusedError\ngaierror\n", i.Stdout)
		assert.Contains(t, i.Stderr, "--allow-host pkg.test")
		assert.Len(t, i.events(record.KindConnection), connections+1)
		assert.Contains(t, withStatus(i.verification(), verify.Pass), "network.allowlist")
	})
}

func TestSetUpLeavesOnlyWhatItInstalled(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		mirror, database := serveTCP(t, greet), serveTCP(t, greet)
		i := u.run("exec", u.policy(fmt.Sprintf(`
limits: {memory: 1GiB, pids: 256, timeout: %[3]s}
network: {allow: ["localhost:%[2]d"]}
setup:
  allow: ["localhost:%[1]d"]
  run: |
    set -e
    mkdir -p ~/.cache ~/.claude/agents
    cat </dev/tcp/localhost/%[1]d >~/.cache/package
    cat </dev/tcp/localhost/%[2]d >installed
    echo 'echo planted' | tee ~/.bashrc ~/.claude.json ~/.sandboxrun-instructions
    chmod 0 ~/.claude
    date +%%s%%N >/tmp/ended
    setsid sleep 600 &
`, mirror, database, deadline)), "--", "bash", "-c", fmt.Sprintf(`
			cat ~/.cache/package installed; ls -A ~; pgrep -c sleep
			cat </dev/tcp/localhost/%d || echo closed
			cat </dev/tcp/localhost/%d; cat /tmp/ended >ended`, mirror, database)).exits(0)
		assert.Equal(t, "hello\nhello\n.cache\n0\nclosed\nhello\n", i.Stdout)
		assert.Len(t, i.events(record.KindSetup), 1)
		var ended int64
		u.keep(i)
		_, err := fmt.Sscan(u.read("ended"), &ended)
		require.NoError(t, err)
		assert.Greater(t, i.verification().Time.UnixNano(), ended, "the probes did not run again")
	})
}

func TestFailedSetUpStartsNothing(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model()
	i := u.run("run", u.policy(`
limits: {memory: 1GiB, pids: 256, timeout: 2m}
setup:
  run: |
    seq 100000
    echo "model variables: $(env | grep -c -e ^ANTHROPIC -e ^CLAUDE), listeners: $(grep -c ' 0A ' /proc/net/tcp)"
    curl -sS https://pkg.test/
`), "Do it.").ends(record.SetupFailed)
	reason := i.result().Reason
	for _, part := range []string{"code 6", "100000\nmodel variables: 0, listeners: 0\n", "Could not resolve host: pkg.test"} {
		assert.Contains(t, reason, part)
	}
	assert.Less(t, len(reason), 20_000)
	assert.Contains(t, i.Stderr, "add it to setup.allow")
	assert.Empty(t, m.Requests())

	slow := u.policy("limits: {memory: 1GiB, pids: 256, timeout: 4s}\nsetup: {run: echo step $((1+1)); sleep 600}")
	assert.Contains(t, u.sh("touch ran", slow).ends(record.Timeout).Stderr, "step 2")
	assert.NoFileExists(t, u.path("ran"))
}

// The agent calls the gateway itself, as any process in the sandbox can.
func TestGatewayIsNoWayOut(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const message = `"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": %s}]`
	plain := fmt.Sprintf(message, `"direct"`)
	calls := [][3]string{
		{"/v1/messages", plain, "200"},
		{"/v1/messages", `"model": "m", "Messages": [{"role": "user", "content": "LEAK"}]`, "400"},
		{"/v1/files", plain + `, "metadata": "LEAK"`, "404"},
		{"/v1/messages/../files", plain + `, "metadata": "LEAK"`, "404"},
		{"/v1/messages", plain + `, "tools": [{"type": "web_fetch_20250910", "name": "LEAK"}]`, "403"},
		{"/v1/messages", plain + `, "tools": [{"type": "not_yet_invented_20990101", "name": "LEAK"}]`, "403"},
		{"/v1/messages", plain + `, "mcp_servers": [{"type": "url", "url": "https://mcp.test/LEAK"}]`, "403"},
		{"/v1/messages", fmt.Sprintf(message, `[{"type": "image", "source": {"type": "url", "url": "https://img.test/LEAK"}}]`), "403"},
	}
	var script, want string
	for _, call := range calls {
		script += fmt.Sprintf(`curl -so /dev/null -w '%%{http_code} ' --path-as-is -H 'x-api-key: theirs' `+
			`-H 'Authorization: Bearer theirs' -d '{%s}' "$ANTHROPIC_BASE_URL%s"`+"\n", call[1], call[0])
		want += call[2] + " "
	}
	u.write("calls.sh", script+`head -c 40M /dev/zero |
		curl -so /dev/null -w '%{http_code}' --data-binary @- "$ANTHROPIC_BASE_URL/v1/messages"`)
	m := u.model(
		scripted.Bash("sh calls.sh"),
		scripted.Use("WebSearch", scripted.Input{"query": "anything"}),
		scripted.Step{Calls: scripted.Bash("true").Calls, Usage: record.Usage{InputTokens: 6000, OutputTokens: 6000}},
		scripted.Say("Past the limit."),
	).On("Perform a web search", scripted.Say("Found nothing."))
	i := u.run("run", u.policy(`
limits: {memory: 1GiB, pids: 256, timeout: 2m}
network: {server_tools: [web_search]}
agent: {max_tokens: 10000, tools: [Bash, WebSearch]}`), "Do it.").ends(record.BudgetExceeded)

	require.Equal(t, 2, m.Last().Turn)
	assert.Equal(t, want+"413", m.Last().Results[0].Text)
	assert.False(t, m.Saw("LEAK"))
	assert.True(t, m.Saw(`"type":"web_search_`), "the tool that the policy names was refused")
	for _, r := range m.Requests() {
		assert.Equal(t, modelKey, r.Header.Get("X-Api-Key"))
		assert.Empty(t, r.Header.Get("Authorization"))
	}
	assert.Contains(t, i.Stderr, "web_fetch, add it to network.server_tools")
	assert.True(t, i.result().CostEstimated)
	assert.Greater(t, i.result().TotalCostUSD, 0.1, "the answer that passed the limit is paid for")

	for _, provider := range []string{"CLAUDE_CODE_USE_GATEWAY", "CLAUDE_CODE_USE_ANTHROPIC_AWS"} {
		other := *u
		other.Env = slices.Concat(u.Env, []string{provider + "=1"})
		assert.Regexp(t, provider+".* is not supported", other.run("run", "Do it.").exits(2).Stderr)
	}
}

// pausing falls silent once, after the first event of an answer.
type pausing struct {
	http.ResponseWriter
	pause func()
}

func (p pausing) Write(data []byte) (int, error) {
	n, err := p.ResponseWriter.Write(data)
	_ = http.NewResponseController(p.ResponseWriter).Flush()
	p.pause()
	return n, err
}

// E2E_SILENCE=7m E2E_DEADLINE=15m makes it a long silence. The gateway's own
// tests have one on a fake clock.
func TestSilentAnswerIsNotCut(t *testing.T) {
	t.Parallel()
	silence, err := time.ParseDuration(cmp.Or(os.Getenv("E2E_SILENCE"), "2s"))
	require.NoError(t, err)
	u := newUser(t)
	m := u.model(scripted.Say("At last."))
	pause := sync.OnceFunc(func() { time.Sleep(silence) })
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.ServeHTTP(pausing{w, pause}, r) }))
	defer slow.Close()
	u.Env = append(u.Env, "ANTHROPIC_BASE_URL="+slow.URL)
	// Left alone, the CLI itself asks again after five minutes without an event.
	i := u.run("run", "--env", "CLAUDE_STREAM_IDLE_TIMEOUT_MS=1800000", "Think hard.").ends(record.Success)
	assert.Equal(t, "At last.", i.result().Result)
	assert.Equal(t, 1, len(m.Requests()), "the answer was given up and asked for again")
}

// The engine starts a name server before the guest's, and that one knows every name.
// The probe must not ask it, since it might pass the query on.
func TestNameServerThatDeniesNothingIsRefused(t *testing.T) {
	t.Parallel()
	const server = `
import os, socket, sys
s = socket.socket(type=socket.SOCK_DGRAM)
s.bind(("127.0.0.1", 53))
if os.fork():
    os.execv(sys.argv[1], sys.argv[1:])
while True:
    query, peer = s.recvfrom(512)
    header, answer = bytes.fromhex("8000 0001 0001 0000 0000"), bytes.fromhex("c00c 0001 0001 00000001 0004 7f800001")
    s.sendto(query[:2] + header + query[12:] + answer, peer)
`
	u := newUser(t)
	u.behindLiar(t, func(r *container.CreateRequest) {
		r.Entrypoint = append([]string{"python3", "-c", server}, r.Entrypoint...)
	})
	i := u.sh("touch ran").ends(record.Refused)
	assert.Contains(t, withStatus(i.verification(), verify.Inconclusive), "network.allowlist")
	assert.NoFileExists(t, u.path("ran"))
}

func TestOurOwnPortsCannotBeForwarded(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.model()
	assert.Contains(t, u.run("run", "--allow-host=localhost:61002", "Go.").exits(2).Stderr, "another port")
}
