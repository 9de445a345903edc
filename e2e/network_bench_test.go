package e2e

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

func sendZeros(conn net.Conn) {
	for zeros := make([]byte, 256<<10); ; {
		if _, err := conn.Write(zeros); err != nil {
			return
		}
	}
}

func onEachEngineBench(b *testing.B, bench func(b *testing.B, u *user)) {
	for _, engine := range engines {
		b.Run(engine, func(b *testing.B) {
			u := newUser(b)
			u.Engine = engine
			bench(b, u)
		})
	}
}

// BenchmarkAllowlistThroughput reads by turns from stdin, which is the bare stream, and
// from an allowed host. The goal for the ratio is 0.7.
func BenchmarkAllowlistThroughput(b *testing.B) {
	onEachEngineBench(b, func(b *testing.B, u *user) {
		port := serveTCP(b, sendZeros)
		u.write("read.py", `
import os, socket, statistics, sys, time
def speed(fd, buffer=bytearray(1 << 20)):
    began, left = time.perf_counter(), 128 << 20
    while left > 0:
        left -= os.readv(fd, [buffer])
    return 128 / (time.perf_counter() - began)
host = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
print(*map(statistics.median, zip(*[(speed(0), speed(host.fileno())) for _ in range(5)])))
`)
		zeros, err := os.Open("/dev/zero")
		require.NoError(b, err)
		defer zeros.Close()
		var bare, allowed, ratios []float64
		for b.Loop() {
			var fromStdin, fromHost float64
			u.Stdin = zeros
			_, err := fmt.Sscan(u.sh(fmt.Sprint("python3 read.py ", port), fmt.Sprint("--allow-host=localhost:", port)).exits(0).Stdout,
				&fromStdin, &fromHost)
			require.NoError(b, err)
			bare, allowed, ratios = append(bare, fromStdin), append(allowed, fromHost), append(ratios, fromHost/fromStdin)
		}
		for unit, values := range map[string][]float64{"bare-MiB/s": bare, "allowlist-MiB/s": allowed, "ratio": ratios} {
			slices.Sort(values)
			b.ReportMetric(values[len(values)/2], unit)
		}
	})
}

// BenchmarkHooksDuringDownload times new connections to the hooks' server, in a real
// run: first with the stream idle, and then with four downloads that fill it.
func BenchmarkHooksDuringDownload(b *testing.B) {
	onEachEngineBench(b, func(b *testing.B, u *user) {
		port := serveTCP(b, sendZeros)
		u.write("ping.py", `
import socket, subprocess, sys, time
def times():
    found = []
    for _ in range(300):
        began = time.perf_counter()
        with socket.create_connection(("127.0.0.1", 61001)) as hooks:
            hooks.sendall(b"OPTIONS * HTTP/1.1\r\nHost: hooks\r\n\r\n")
            assert hooks.recv(100).startswith(b"HTTP/1.1 200")
        found.append((time.perf_counter() - began) * 1000)
    found.sort()
    return found[150], found[296]
idle = times()
downloads = [subprocess.Popen(["bash", "-c", "exec cat </dev/tcp/127.0.0.1/$0 >/dev/null", sys.argv[1]]) for _ in range(4)]
time.sleep(0.3)
print(*idle, *times())
for download in downloads:
    assert download.poll() is None
    download.kill()
`)
		m := u.model(scripted.Bash(fmt.Sprint("python3 ping.py ", port)))
		for b.Loop() {
			u.run("run", fmt.Sprint("--allow-host=localhost:", port), "Measure.").ends(record.Success)
		}
		result := m.Last().Results[0]
		require.False(b, result.IsError, result.Text)
		figures := strings.NewReader(result.Text)
		for _, unit := range []string{"idle-p50-ms", "idle-p99-ms", "busy-p50-ms", "busy-p99-ms"} {
			var figure float64
			_, err := fmt.Fscan(figures, &figure)
			require.NoError(b, err)
			b.ReportMetric(figure, unit)
		}
	})
}
