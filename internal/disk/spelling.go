package disk

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// equivalents swaps the ASCII characters that Unicode normalises others to.
var equivalents = strings.NewReplacer("K", "\u212a", ";", "\u037e", "`", "\u1fef")

// OtherSpellings returns names that a file system may take for name: one for
// each way of ignoring letter case or Unicode normalisation.
func OtherSpellings(name string) []string {
	swapASCII := func(r rune) rune {
		if r <= unicode.MaxASCII && unicode.IsLetter(r) {
			return r ^ ('a' - 'A')
		}
		return r
	}
	swapOthers := func(r rune) rune {
		if r > unicode.MaxASCII {
			return unicode.SimpleFold(r)
		}
		return r
	}
	others := []string{
		strings.Map(swapASCII, name), strings.Map(swapOthers, name),
		norm.NFC.String(name), norm.NFD.String(name), equivalents.Replace(name),
	}
	return slices.DeleteFunc(others, func(other string) bool { return other == name })
}

// NamesAreExact reports whether dir, which must be ours to write in, tells all spellings of a name apart.
func NamesAreExact(dir string) bool {
	file, err := os.CreateTemp(dir, "spelling-\u00e9-")
	if err != nil {
		return false
	}
	defer os.Remove(file.Name())
	defer file.Close()
	return !slices.ContainsFunc(OtherSpellings(filepath.Base(file.Name())), func(other string) bool {
		_, err := os.Lstat(filepath.Join(dir, other))
		return err == nil
	})
}
