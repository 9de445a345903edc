package verify

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// A probe that saw nothing has shown nothing. Only kernel.engine judges the
// engine's word, which can fail a sandbox but never pass one alone.
func TestNoEvidencePassesNoProbe(t *testing.T) {
	for _, plan := range []evidence.Plan{{Shares: evidence.Local | evidence.Files}, {Foreign: true}, {Used: true}} {
		plan.Limits, plan.WorkdirID.Inode = evidence.Limits{Tmp: 1 << 20, Shm: 1 << 20, Timeout: 1}, 1
		plan.Binds = []evidence.Bind{{Target: "/workspace/.env", Rule: "Read(.env)", Hidden: true}}
		probes := Judge(&evidence.Evidence{Plan: plan})
		require.Greater(t, len(probes), 30)
		ids := map[string]bool{}
		for _, p := range probes {
			assert.False(t, ids[p.ID], "%s is there twice", p.ID)
			ids[p.ID] = true
			if p.ID != "kernel.engine" {
				assert.NotEqual(t, Pass, p.Status, "%s, with plan %+v", p.ID, plan)
			}
		}
	}
}

func TestFailedControlIsInconclusive(t *testing.T) {
	s := newScene(&evidence.Evidence{Seen: evidence.Observation{Tried: map[string]string{
		"reach it": "ECONNREFUSED", "reach itself": "ENETUNREACH", "read": evidence.Succeeded,
	}}})
	assert.Equal(t, Inconclusive, s.blocked("reach it", "reach itself", "ECONNREFUSED").status)
	assert.Equal(t, Inconclusive, s.blocked("reach it", "read", "EACCES").status)
	assert.Equal(t, Pass, s.blocked("reach it", "read", "ECONNREFUSED").status)
}

// The kernel escapes only space, tab, newline and backslash.
func TestAnyMountPointIsReadBack(t *testing.T) {
	escape := strings.NewReplacer(`\`, `\134`, " ", `\040`, "\t", `\011`, "\n", `\012`).Replace
	name := rapid.StringOf(rapid.RuneFrom([]rune("a-/ \t\n\r\v\\041\u00a0\u2003\u0085")))
	require.NoError(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		root, point := "/"+name.Draw(t, "root"), "/"+name.Draw(t, "point")
		mounts := parseMounts(fmt.Sprintf("1 2 8:1 %s %s ro,nosuid master:3 - ext4 /dev/a rw\n", escape(root), escape(point)))
		require.Equal(t, []mount{{"8:1", root, point, "ext4", []string{"ro", "nosuid"}, []string{"master:3"}}}, mounts)
	})
}

// FuzzJudge has the probe say anything. Without the nonce, it must not pass.
func FuzzJudge(f *testing.F) {
	f.Add(`{"Paths":{"/dev/null":{"Type":"c","Device":"1:3"}},"Tried":{"mount: mount":"ENOSYS"},"Env":["PATH=/","x"]}`, "")
	f.Add(`{"Dirs":{"/proc":["1"]}}`, "1 2 0:1 / /proc rw - proc proc rw\n")
	f.Add(`{}`, "Uid:\t1 1\nMax core file size 0 0\nmax 100000\nnameserver ::1\n")
	f.Fuzz(func(t *testing.T, observation, everyFile string) {
		seen, err := evidence.DecodeObservation([]byte(observation))
		if err != nil {
			return
		}
		seen.Files = map[string]string{}
		for _, path := range evidence.WatchedFiles {
			seen.Files[path] = everyFile
		}
		for _, foreign := range []bool{false, true} {
			var report Report
			report.Add(Judge(&evidence.Evidence{Plan: evidence.Plan{Foreign: foreign}, Seen: seen})...)
			require.Equal(t, Fail, report.Verdict)
		}
	})
}
