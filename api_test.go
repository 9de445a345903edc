package sandboxrun_test

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
)

// releasedPackages are those of the first release, by their directories.
var releasedPackages = []string{".", "images", "policy", "sandbox", "sandbox/docker", "sandbox/oci", "seccomp", "verify"}

// The released API is stored as Go declarations, which every version of Go reads. Export data would tie it to one.
func apiFile(dir string) string {
	return "testdata/v1/api/" + path.Base(path.Join(module, dir)) + ".txt"
}

func TestReleasedGoAPIStillHolds(t *testing.T) {
	t.Parallel()
	compiled, err := currentPackages()
	require.NoError(t, err)
	for _, dir := range releasedPackages {
		pkg, err := compiled().Import(path.Join(module, dir))
		require.NoError(t, err)
		assert.Empty(t, incompatibilities(t, readText(t, apiFile(dir)), declarations(pkg)), "in %s", pkg.Path())
	}
}

func TestAPIComparisonTripsOnlyOnABreak(t *testing.T) {
	t.Parallel()
	const before = `package p
import "github.com/sandboxrun/sandboxrun/internal/record"
type T struct { Size int; Usage record.Usage; hidden bool }
func (*T) Close() error { return nil }
func (T) Last() record.Event { panic(0) }
type Engine interface { Start() }
const Home = "/home"`
	for _, c := range []struct{ old, replacement, want string }{
		{"func (*T) Close() error { return nil }", "", "(*T).Close: removed"},
		{"Size int", "Size int64", "T.Size: changed from int to int64"},
		{"Size int", "size int", "T.Size: removed"},
		{"func (T) Last", "func (*T) Last", "T.Last: removed"},
		{"Last() record.Event", "Last() string", "internalType: changed from struct{} to string"},
		{"hidden bool", "hidden []bool", "T: old is comparable, new is not"},
		{"Start()", "Start(); Stop()", "Engine.Stop: added"},
		{`"/home"`, `"/root"`, `Home: value changed from "/home" to "/root"`},
		{"Size int", "Size, Added int", ""},
		{"Usage record.Usage;", "", ""},
		{"record.Event", "record.Result", ""},
	} {
		after := strings.Replace(before, c.old, c.replacement, 1)
		found := incompatibilities(t, declarations(typeCheck(t, before)), declarations(typeCheck(t, after)))
		assert.Equal(t, c.want, strings.Join(found, "\n"), "%q in place of %q", c.replacement, c.old)
	}
}

func incompatibilities(t *testing.T, before, after string) (messages []string) {
	for _, change := range apidiff.Changes(typeCheck(t, before), typeCheck(t, after)).Changes {
		if !change.Compatible {
			messages = append(messages, change.Message)
		}
	}
	return messages
}

var currentPackages = sync.OnceValues(func() (func() types.Importer, error) { return compile(".") })

// compile builds the released packages of a checkout, and returns a maker of importers for them and all that they import.
func compile(checkout string) (func() types.Importer, error) {
	list := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}")
	for _, dir := range releasedPackages {
		list.Args = append(list.Args, "./"+dir)
	}
	list.Dir = checkout
	list.Stderr = os.Stderr
	output, err := list.Output()
	if err != nil {
		return nil, err
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(output)) {
		importPath, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[importPath] = file
	}
	open := func(importPath string) (io.ReadCloser, error) { return os.Open(exports[importPath]) }
	return func() types.Importer { return importer.ForCompiler(token.NewFileSet(), "gc", open) }, nil
}

func typeCheck(t *testing.T, source string) *types.Package {
	t.Helper()
	compiled, err := currentPackages()
	require.NoError(t, err)
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "api.go", source, 0)
	require.NoError(t, err, source)
	config := types.Config{Importer: compiled(), IgnoreFuncBodies: true}
	pkg, err := config.Check(file.Name.Name, files, []*ast.File{file}, nil)
	require.NoError(t, err, source)
	return pkg
}

// internalName matches a type of an internal package, as declarer.qualify spells it.
var internalName = regexp.MustCompile(`\binternal\.\w+`)

// declarations returns the exported API of a package as Go source. Nobody outside the module can name an internal
// type, so a field that has one is left out, and elsewhere all of them are called internalType.
func declarations(pkg *types.Package) string {
	d := declarer{pkg: pkg, imports: map[string]bool{}}
	var body strings.Builder
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			body.WriteString(d.object(object) + "\n")
		}
	}
	header := "package " + pkg.Name() + "\n\n"
	for _, importPath := range slices.Sorted(maps.Keys(d.imports)) {
		header += fmt.Sprintf("import %q\n", importPath)
	}
	return header + "\ntype internalType struct{}\n\n" + internalName.ReplaceAllString(body.String(), "internalType")
}

type declarer struct {
	pkg     *types.Package
	imports map[string]bool
}

func (d declarer) qualify(other *types.Package) string {
	switch {
	case other == d.pkg:
		return ""
	case strings.HasPrefix(other.Path(), module+"/internal"):
		return "internal"
	}
	d.imports[other.Path()] = true
	return other.Name()
}

func (d declarer) object(object types.Object) string {
	switch object := object.(type) {
	case *types.Const:
		untyped := regexp.MustCompile(` untyped \w+$`)
		return untyped.ReplaceAllString(types.ObjectString(object, d.qualify), "") + " = " + object.Val().ExactString()
	case *types.TypeName:
		if object.IsAlias() {
			break
		}
		if fields, ok := object.Type().Underlying().(*types.Struct); ok {
			return fmt.Sprintf("type %s struct {\n%s}%s", object.Name(), d.fields(fields), d.methods(object))
		}
		return types.ObjectString(object, d.qualify) + d.methods(object)
	}
	return types.ObjectString(object, d.qualify)
}

func (d declarer) fields(s *types.Struct) (lines string) {
	for field := range s.Fields() {
		if !field.Exported() {
			continue
		}
		if typ := types.TypeString(field.Type(), d.qualify); !internalName.MatchString(typ) {
			lines += fmt.Sprintf("\t%s %s\n", field.Name(), typ)
		}
	}
	if !types.Comparable(s) {
		lines += "\t_ func() // not comparable\n"
	}
	return lines
}

func (d declarer) methods(name *types.TypeName) (lines string) {
	ofValue := types.NewMethodSet(name.Type())
	for selection := range types.NewMethodSet(types.NewPointer(name.Type())).Methods() {
		method := selection.Obj()
		if !method.Exported() {
			continue
		}
		receiver := name.Name()
		if ofValue.Lookup(d.pkg, method.Name()) == nil {
			receiver = "*" + receiver
		}
		signature := strings.TrimPrefix(types.TypeString(method.Type(), d.qualify), "func")
		lines += fmt.Sprintf("\nfunc (%s) %s%s", receiver, method.Name(), signature)
	}
	return lines
}
