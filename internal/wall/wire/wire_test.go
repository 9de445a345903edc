package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"io"
	"net"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// hostile returns the host's end of a session with a guest that waits for a
// request, sends these bytes, and then reads on or hangs up.
func hostile(t testing.TB, hangUp bool, chunks ...[]byte) *Session {
	host, guest := net.Pipe()
	t.Cleanup(func() { _ = guest.Close() })
	go func() {
		_, _ = io.WriteString(guest, Banner)
		_, _ = io.ReadFull(guest, make([]byte, muxHeaderSize))
		go func() { _, _ = io.Copy(io.Discard, guest) }()
		for _, chunk := range chunks {
			if _, err := guest.Write(chunk); err != nil {
				break
			}
		}
		if hangUp {
			_ = guest.Close()
		}
	}()
	session, err := Dial(host)
	require.NoError(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func muxFrame(kind byte, flags uint16, stream uint32, body []byte) []byte {
	header := binary.BigEndian.AppendUint16([]byte{0, kind}, flags)
	header = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(header, stream), uint32(len(body)))
	return append(header, body...)
}

func frame(kind Kind, body string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(len(body))), body...)
}

func onFirstStream(data []byte) []byte { return muxFrame(muxData, 0, 1, data) }

var honestAnswer = onFirstStream(frame(Message, `{"Body":{"Timeout":5}}`))

func TestHonestAnswerIsTaken(t *testing.T) {
	self, err := Hello.Call(t.Context(), hostile(t, false, honestAnswer), None{})
	require.NoError(t, err)
	assert.EqualValues(t, 5, self.Timeout)
}

func TestGuestThatSpeaksUnaskedEndsTheSession(t *testing.T) {
	const ping = 2
	for name, data := range map[string][]byte{
		"a stream of its own":   muxFrame(muxWindowUpdate, muxSYN, 2, nil),
		"a ping":                muxFrame(ping, muxSYN, 0, nil),
		"more than the window":  onFirstStream(make([]byte, 1<<20)),
		"text instead of yamux": []byte("this is no frame at all"),
	} {
		t.Run(name, func(t *testing.T) {
			session := hostile(t, false, data, honestAnswer)
			_, err := Hello.Call(t.Context(), session, None{})
			require.Error(t, err)
			<-session.Done()
		})
	}
}

func TestMalformedAnswerIsAViolation(t *testing.T) {
	for name, data := range map[string][]byte{
		"over the cap":   {byte(Message), 0xff, 0xff, 0xff, 0xff},
		"unknown kind":   frame(9, "{}"),
		"data":           frame(Data, "{}"),
		"not JSON":       frame(Message, "{"),
		"the wrong type": frame(Message, `{"Body":[]}`),
	} {
		_, err := Hello.Call(t.Context(), hostile(t, false, onFirstStream(data)), None{})
		assert.ErrorIs(t, err, ErrProtocol, name)
	}
}

// yamux would let a stream that is not being read grow if its window allowed it.
func TestFloodIsNotKept(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for name, stream := range map[string]uint32{"the open stream": 1, "no stream": 99} {
		flood := slices.Repeat([][]byte{muxFrame(muxData, 0, stream, make([]byte, MaxFrame))}, 2000)
		before := heap()
		session := hostile(t, true, append([][]byte{honestAnswer}, flood...)...)
		s, _, _ := Hello.Open(t.Context(), session, None{})
		<-session.Done()
		assert.Less(t, heap()-before, 2<<20, name)
		runtime.KeepAlive(s)
	}
}

func TestBytesCrossUnchanged(t *testing.T) {
	const echo Op[None, None] = "echo"
	handlers := Handlers{}
	echo.Handle(handlers, func(s *Stream, _ None, answer func(None)) error {
		answer(None{})
		_, _ = io.Copy(s, s)
		return s.CloseWrite()
	})
	host, guest := net.Pipe()
	go func() { _ = handlers.Serve(guest, guest) }()
	session, err := Dial(host)
	require.NoError(t, err)
	defer session.Close()

	require.NoError(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		var writes [][]byte
		for _, size := range rapid.SliceOfN(rapid.IntRange(0, 3*MaxFrame), 0, 4).Draw(t, "sizes") {
			writes = append(writes, bytes.Repeat([]byte{byte(size), 0, 4}, size)[:size])
		}
		s, _, err := echo.Open(context.Background(), session, None{})
		require.NoError(t, err)
		defer s.Close()
		go func() {
			for _, data := range writes {
				_, _ = s.Write(data)
			}
			_ = s.CloseWrite()
		}()
		got, err := io.ReadAll(s)
		require.NoError(t, err)
		require.True(t, bytes.Equal(slices.Concat(writes...), got))
	})
}

// FuzzSession has the guest send anything. The host must neither panic nor hang.
func FuzzSession(f *testing.F) {
	f.Add(honestAnswer)
	f.Add(slices.Concat(honestAnswer, onFirstStream(frame(Data, "out")), onFirstStream(frame(End, ""))))
	f.Add(muxFrame(muxWindowUpdate, muxSYN, 2, nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if s, _, err := Hello.Open(ctx, hostile(t, true, data), None{}); err == nil {
			got, _ := io.ReadAll(s)
			assert.Less(t, len(got), len(data))
		}
		require.NoError(t, ctx.Err())
	})
}

// lingering is a container whose removal lasts until done is closed.
type lingering struct {
	net.Conn
	done <-chan struct{}
}

func (l lingering) Close() error {
	defer func() { <-l.done }()
	return l.Conn.Close()
}

func TestReadsEndBeforeTheContainerIsRemoved(t *testing.T) {
	const idle Op[None, None] = "idle"
	handlers := Handlers{}
	idle.Handle(handlers, func(_ *Stream, _ None, answer func(None)) error {
		answer(None{})
		<-t.Context().Done()
		return nil
	})
	host, guest := net.Pipe()
	go func() { _ = handlers.Serve(guest, guest) }()
	session, err := Dial(lingering{host, t.Context().Done()})
	require.NoError(t, err)
	s, _, err := idle.Open(t.Context(), session, None{})
	require.NoError(t, err)

	ended := make(chan error, 1)
	go func() { _, _, err := s.ReadFrame(); ended <- err }()
	require.NoError(t, guest.Close())
	require.Eventually(t, func() bool { return len(ended) > 0 }, 20*time.Second, time.Millisecond)
	assert.Error(t, <-ended)
}
