package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const maxPackages = 200

// packageSpec leaves out what else the solver would take: a channel, a URL, a path and an option.
var (
	packageSpec = regexp.MustCompile(`^[a-z0-9_][a-z0-9_.+-]{0,99}(=[0-9][0-9a-z_.!+]{0,49}(\.\*)?)?$`)
	packageFile = regexp.MustCompile(`\.(conda|tar\.bz2|whl|tar\.gz)$`)
)

func (v *validator) packages() {
	if len(v.Packages) > maxPackages {
		v.fail("packages", "name only what the project uses itself", "there are more than %d", maxPackages)
		return
	}
	// Other starts may be reading the list.
	v.Packages = slices.Clone(v.Packages)
	for i, spec := range v.Packages {
		v.Packages[i] = strings.ToLower(spec)
	}
	v.each("packages", v.Packages, func(spec string) error {
		if !packageSpec.MatchString(spec) || packageFile.MatchString(spec) {
			return fmt.Errorf("%.100q is not a package of conda-forge: write NAME or NAME=VERSION, such as nodejs=22", spec)
		}
		return nil
	})
}
