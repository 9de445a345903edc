package e2e

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/advise/doctor"
)

func diagnosis(i *invocation) map[string]doctor.Finding {
	var document struct{ Findings []doctor.Finding }
	require.NoError(i.t, json.Unmarshal([]byte(i.Stdout), &document))
	byCheck := map[string]doctor.Finding{}
	for _, f := range document.Findings {
		byCheck[f.Check] = f
	}
	return byCheck
}

func TestDoctorOnAFitMachine(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	found := diagnosis(u.run("doctor", "--json").exits(0))
	assert.Equal(t, doctor.OK, found["sandbox"].Status)
	assert.Equal(t, doctor.Warning, found["model key"].Status)
	assert.Contains(t, found["model key"].Detail, "ANTHROPIC_API_KEY")

	u.Env = append(u.Env, "ANTHROPIC_API_KEY=fake-key-for-the-doctor", "DOCKER_HOST=unix://"+filepath.Join(u.Home, "none"))
	i := u.run("doctor").exits(0)
	assert.Regexp(t, `(?m)^warning +docker engine .*apt install docker.io`, i.Stdout)
	assert.Regexp(t, `(?m)^ok +sandbox +\d+ probes passed on oci`, i.Stdout)
	assert.Regexp(t, `(?m)^ok +model key`, i.Stdout)
	assert.NotContains(t, i.Stdout+i.Stderr, "fake-key")
}

func TestDoctorNamesWhatIsMissing(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Env = []string{"PATH=" + u.Home, "HOME=" + u.Home, "DOCKER_HOST=unix://" + filepath.Join(u.Home, "none")}
	found := diagnosis(u.run("doctor", "--json", "--runtime", "no-such-runtime").exits(1))
	fixes := map[string]string{"docker engine": "apt install docker.io", "oci engine": "install", "git": "apt install git"}
	for check, fix := range fixes {
		assert.Equal(t, doctor.Missing, found[check].Status, check)
		assert.Contains(t, found[check].Detail, fix)
	}
	assert.Contains(t, found["Claude Code CLI"].Detail, "apt install npm")
	assert.NotContains(t, found, "sandbox")
	assert.Contains(t, u.run("doctor", "--engine", "lxc").exits(2).Stderr, "lxc")
}

func TestDoctorSeesAnEngineThatDropsLimits(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.behindLiar(t, func(r *container.CreateRequest) { r.HostConfig.NanoCPUs = 0 })
	assert.Regexp(t, `(?s)missing +sandbox .*limits\.cpu.*fix: .*cgroup v2`, u.run("doctor", "--engine", "docker").exits(1).Stdout)
}
