package hostrule

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestParseGivesOneSpelling(t *testing.T) {
	for entry, want := range map[string]string{
		"PKG.Example.COM.":       "pkg.example.com",
		"pkg.example.com.:08443": "pkg.example.com:8443",
		"*.Example.org":          "*.example.org",
		"*.bücher.example:22":    "*.xn--bcher-kva.example:22",
		"faß.example":            "xn--fa-hia.example",
		"ｅｘａｍｐｌｅ。com":            "example.com",
		"r3--a_b.example.com":    "r3--a_b.example.com",
		"LocalHost:5432":         "localhost:5432",
		"127.0.0.1:5432":         "localhost:5432",
		"[::1]:5432":             "localhost:5432",
		"[::ffff:7f00:1]:5432":   "localhost:5432",
		"[::ffff:10.0.0.5]:80":   "10.0.0.5:80",
		"[2001:DB8:0::7]":        "2001:db8::7",
		"[2001:db8::7]:22":       "[2001:db8::7]:22",
	} {
		rule, err := Parse(" " + entry + "\r")
		require.NoError(t, err, entry)
		assert.Equal(t, want, rule.String())
	}
}

func TestParseNamesTheMistake(t *testing.T) {
	for entry, want := range map[string]string{
		"":                               "empty",
		"https://pkg.example.com:8443/x": `write "pkg.example.com:8443"`,
		"pkg.example.com/simple":         "no path",
		"a.example.com,b.example.com":    "its own entry",
		".example.com":                   `"*.example.com"`,
		"*":                              "*.example.com",
		"pkg.*.com":                      "*.example.com",
		"*example.com":                   "*.example.com",
		"*.localhost":                    "leave out the *",
		"*.192.0.2.7":                    "leave out the *",
		"app.localhost":                  "localhost:PORT",
		"127.0.0.2:80":                   "localhost:PORT",
		"0.0.0.0:80":                     "localhost:PORT",
		"169.254.169.254":                "no policy can allow",
		"[64:ff9b::a9fe:a9fe]":           "no policy can allow",
		"example.com:0":                  "1 to 65535",
		"example.com:65536":              "1 to 65535",
		"example.com:*":                  "1 to 65535",
		"example.com:":                   "1 to 65535",
		"example..com":                   "not a host name",
		"example.com..":                  "not a host name",
		"user@example.com":               "not a host name",
		"a\x00.example.com":              "not a host name",
		"2130706433":                     "192.0.2.7",
		"0x7f.1":                         "192.0.2.7",
		"0177.0.0.1":                     "192.0.2.7",
		"[fe80::1%eth0]:80":              "192.0.2.7",
		strings.Repeat("a.", 127) + "b":  "253",
		strings.Repeat("é", 1<<20):       "253",
	} {
		_, err := Parse(entry)
		assert.ErrorContains(t, err, want, "%.40q", entry)
	}
}

func TestPorts(t *testing.T) {
	list, err := ParseList([]string{"a.example.com", "*.example.com:22", "a.example.com:443"})
	require.NoError(t, err)
	assert.Equal(t, []uint16{22, 80, 443}, list.Ports("a.example.com"))
	assert.Equal(t, []uint16{22}, list.Ports("x.y.example.com"))
	assert.Empty(t, list.Ports("example.com"))
	assert.False(t, List(nil).Allows("a.example.com", 443))
}

func names() *rapid.Generator[string] {
	return rapid.StringMatching(`([a-cü][a-c0-9]{0,3}\.){0,3}[a-c]{1,3}`)
}

func TestSpellingChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := names().Draw(t, "name")
		var respelled strings.Builder
		for _, r := range name {
			forms := []string{string(r), strings.ToUpper(string(r))}
			if r < 0x7f {
				forms = append(forms, string(r+0xfee0)) // the full-width form
			}
			respelled.WriteString(rapid.SampledFrom(forms).Draw(t, "form"))
		}
		respelled.WriteString(rapid.SampledFrom([]string{"", "."}).Draw(t, "dot"))
		want, err := ParseHost(name)
		require.NoError(t, err)
		got, err := ParseHost(respelled.String())
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestWildcardMatchesWholeLabelsOnly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		domain, other := names().Draw(t, "domain"), names().Draw(t, "other")
		list, err := ParseList([]string{"*." + domain})
		require.NoError(t, err)
		for name, want := range map[string]bool{
			other + "." + domain:             true,
			domain:                           false,
			other + "x" + domain:             false,
			other + "." + domain + ".z.test": false,
		} {
			host, err := ParseHost(name)
			require.NoError(t, err)
			require.Equal(t, want, list.Allows(host, 443), name)
			require.False(t, list.Allows(host, 22), name)
		}
	})
}

func TestSuggestedEntryAllowsTheHost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spelling := rapid.OneOf(names(), rapid.SampledFrom([]string{"::1", "2001:db8::7", "10.0.0.5"}))
		host, err := ParseHost(spelling.Draw(t, "host"))
		require.NoError(t, err)
		port := rapid.OneOf(rapid.Uint16Min(1), rapid.Just[uint16](443)).Draw(t, "port")
		list, err := ParseList([]string{host.Entry(port)})
		require.NoError(t, err)
		require.True(t, list.Allows(host, port))
	})
}

func TestAcceptedEntriesRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		entry := rapid.OneOf(rapid.String(), rapid.StringMatching(`(\*\.|\[|xn--)?[a0-2x.:\]ß-]{0,9}`))
		rule, err := Parse(entry.Draw(t, "entry"))
		if err != nil {
			return
		}
		again, err := Parse(rule.String())
		require.NoError(t, err)
		require.Equal(t, rule, again)
	})
}

func TestNoNumberPassesForAName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parts := make([]string, rapid.IntRange(1, 4).Draw(t, "parts"))
		for i := range parts {
			format := rapid.SampledFrom([]string{"%d", "0%o", "0x%x", "0X%X"}).Draw(t, "format")
			parts[i] = fmt.Sprintf(format, rapid.Uint32().Draw(t, "number"))
		}
		if host, err := ParseHost(strings.Join(parts, ".")); err == nil {
			_, isAddr := host.Addr()
			require.True(t, isAddr || host == Localhost, host)
		}
	})
}

func TestCheck(t *testing.T) {
	ranges, err := ParseRanges([]string{"10.20.3.4/16", "fd12::7"})
	require.NoError(t, err)
	everything, err := ParseRanges([]string{"0.0.0.0/0", "::/0"})
	require.NoError(t, err)
	for _, addr := range []string{"203.0.113.7", "2001:db8::7", "10.20.0.1", "::ffff:10.20.0.1", "fd12::7"} {
		assert.NoError(t, ranges.Check(netip.MustParseAddr(addr)))
	}
	for _, addr := range []string{"10.21.0.1", "192.168.0.1", "100.64.0.1", "fd12::8"} {
		assert.ErrorContains(t, ranges.Check(netip.MustParseAddr(addr)), "private_ranges")
		assert.NoError(t, everything.Check(netip.MustParseAddr(addr)))
	}
	for _, addr := range []string{"127.9.9.9", "0.0.0.0", "::", "::1", "169.254.169.254", "fe80::1%eth0",
		"224.0.0.1", "255.255.255.255", "100.100.100.200", "fd00:ec2::254"} {
		assert.ErrorContains(t, everything.Check(netip.MustParseAddr(addr)), "loopback, link-local")
	}
}

func TestIPv6WrappingChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first := rapid.SampledFrom([]byte{10, 100, 127, 169, 172, 192, 203, 224}).Draw(t, "first")
		b := append([]byte{first}, rapid.SliceOfN(rapid.Byte(), 3, 3).Draw(t, "rest")...)
		want := Ranges(nil).Check(netip.AddrFrom4([4]byte(b)))
		for _, format := range []string{"::ffff:%x:%x", "64:ff9b::%x:%x", "::%x:%x", "2002:%x:%x::1"} {
			wrapped := netip.MustParseAddr(fmt.Sprintf(format, b[:2], b[2:]))
			require.Equal(t, want, Ranges(nil).Check(wrapped), wrapped)
		}
	})
}

func TestParseRangeRefuses(t *testing.T) {
	for _, entry := range []string{"", "example.com", "10.0.0.0/33", "127.0.0.0/8", "169.254.169.254", "::1"} {
		_, err := ParseRange(entry)
		assert.Error(t, err, entry)
	}
}
