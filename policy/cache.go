package policy

import (
	"errors"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

func (v *validator) setupCache() {
	if v.Setup.Cache != nil && v.Setup.Run == "" {
		v.fail("setup.cache", "add setup.run, or take this out", "there is no set-up to cache")
	}
	v.each("setup.cache", v.Setup.Cache, func(pattern string) error {
		pattern = strings.TrimSpace(pattern)
		if pattern == "" || strings.ContainsAny(pattern[:1], "/~!") {
			return errors.New("it must name files in the workdir: write a path from its top, such as package-lock.json or **/go.sum")
		}
		_, err := pathrule.Parse(pattern)
		return err
	})
}
