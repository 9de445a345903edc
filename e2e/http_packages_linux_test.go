//go:build slow || recipes

package e2e

import (
	"os"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
)

// withPackages installs the policy's packages from outside the lab, which has no route out.
func (l *lab) withPackages(policy string) string {
	l.t.Helper()
	i := l.command("verify", policy)
	i.Cmd.Env = append(withoutModel(os.Environ()), l.Env...)
	i.Cmd.Env = slices.DeleteFunc(i.Cmd.Env, func(variable string) bool { return strings.Contains(variable, "proxy.test") })
	require.NoError(l.t, i.Cmd.Start())
	i.wait().exits(0)
	return policy
}
