package report

import (
	"image/color"
	"image/png"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record/report/chromium"
)

func TestChromiumShowsHostileTextAsText(t *testing.T) {
	var page string
	var otherRequests atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			_, _ = io.WriteString(w, page)
		} else if r.URL.Path != "/favicon.ico" {
			otherRequests.Add(1)
		}
	}))
	const markup = `"'></title></style></pre><script>fetch("/run")</script><img src="/img" onerror="fetch('/on')"><!--`
	page = render(t, HTML, filledRecords(markup+"\u202e")...)
	server.Start()
	defer server.Close()

	screenshot := filepath.Join(t.TempDir(), "page.png")
	got, text := elements(t, chromium.DOM(t, server.URL, "--screenshot="+screenshot, "--window-size=1000,600"))

	want, _ := elements(t, render(t, HTML, filledRecords("x")...))
	assert.Equal(t, want, got, "the record's text made or broke an element")
	assert.Greater(t, strings.Count(text, markup+`\u202e`), 30)
	assert.NotContains(t, text, "\u202e")
	assert.Zero(t, otherRequests.Load(), "the page is not self-contained")

	// The red bar of a failure shows that the content security policy let our style sheet through.
	file, err := os.Open(screenshot)
	require.NoError(t, err)
	defer file.Close()
	picture, err := png.Decode(file)
	require.NoError(t, err)
	assert.Equal(t, color.RGBA{0xb3, 0x20, 0x2c, 0xff}, color.RGBAModel.Convert(picture.At(500, 34)))
}
