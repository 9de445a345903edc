package policy

import (
	"errors"
	"path/filepath"

	"github.com/docker/go-units"

	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

const maxFileSize = units.MiB

// Load reads and validates a policy file, and makes the file names in it
// absolute. Each mistake is an *Error; several are joined by errors.Join.
func Load(path string) (*Policy, error) {
	file, err := filepath.Abs(path)
	if err != nil {
		return nil, &Error{File: path, Message: err.Error()}
	}
	data, problem := yamlfile.ReadFile(path, maxFileSize)
	if problem != nil {
		return nil, fileError(path, *problem)
	}
	p, problems := parse(data)
	if len(problems) > 0 {
		return nil, fileError(path, problems...)
	}
	p.File = file
	if kind, name, ok := imagePath(p.Image); ok {
		p.Image = kind + p.beside(name)
	}
	p.Agent.OutputSchema = p.beside(p.Agent.OutputSchema)
	return p, nil
}

// Parse is Load for a policy that is in no file. File names stay as they were written.
func Parse(data []byte) (*Policy, error) {
	p, problems := parse(data)
	return p, fileError("", problems...)
}

func parse(data []byte) (*Policy, []yamlfile.Problem) {
	text, problem := yamlfile.Text(data, maxFileSize)
	if problem != nil {
		return nil, []yamlfile.Problem{*problem}
	}
	document, problem := yamlfile.Parse(text, 1)
	if problem != nil {
		return nil, []yamlfile.Problem{*problem}
	}
	p := &Policy{document: document}
	problems := document.Decode(p)
	if len(problems) == 0 {
		problems = p.problems()
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return p, nil
}

func (p *Policy) beside(name string) string {
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(p.File), name)
}

func fileError(file string, problems ...yamlfile.Problem) error {
	errs := make([]error, len(problems))
	for i, problem := range problems {
		errs[i] = &Error{file, problem.Line, problem.Message, problem.Fix}
	}
	return errors.Join(errs...)
}
