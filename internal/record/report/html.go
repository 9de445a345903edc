package report

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"io"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

var (
	//go:embed page.html
	pageTemplate string
	//go:embed page.css
	pageStyle string
)

func writeHTML(w io.Writer, pages []page) error {
	// The template escapes markup; "text" shows the characters that would hide or reorder text.
	functions := template.FuncMap{"text": text.Block, "diffLines": diffLines}
	t, err := template.New("").Funcs(functions).Parse(pageTemplate)
	if err != nil {
		return err
	}
	// The page's content security policy allows this one style sheet, and no script or request.
	digest := sha256.Sum256([]byte(pageStyle))
	return t.Execute(w, struct {
		Pages       []page
		Style       template.CSS
		StyleDigest string
	}{pages, template.CSS(pageStyle), base64.StdEncoding.EncodeToString(digest[:])})
}
