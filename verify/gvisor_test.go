package verify

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// No flag or bundle makes the real runsc fail these, so the evidence is edited.
func TestGVisorMustBeRealAndConfined(t *testing.T) {
	for name, c := range map[string]struct {
		trips string
		edit  func(*evidence.Observation)
	}{
		"another program": {"kernel.gvisor", func(o *evidence.Observation) { o.Sentry.Name = "sleep" }},
		"no filter":       {"kernel.gvisor", func(o *evidence.Observation) { o.Sentry.Status = "Seccomp: 0" }},
		"our own kernel":  {"kernel.gvisor", func(o *evidence.Observation) { o.Files["/proc/sys/kernel/random/boot_id"] = "ours\n" }},
		"our own mounts":  {"kernel.gvisor", func(o *evidence.Observation) { o.Files[mountsFile] = "1 1 8:1 / / ro - ext4 a rw\n" }},
		"new privileges":  {"identity.no-new-privileges", func(o *evidence.Observation) { o.Sentry.Status = "NoNewPrivs: 0" }},
		"host IPC":        {"kernel.namespaces", func(o *evidence.Observation) { o.Sentry.Namespaces["ipc"] = "ours" }},
		"spared":          {"limits.priority", func(o *evidence.Observation) { o.Sentry.Files[evidence.OOMScoreFile] = "-999\n" }},
	} {
		e := &evidence.Evidence{
			Plan: evidence.Plan{Shares: evidence.Local, BootID: "ours", Namespaces: map[string]string{"ipc": "ours"}},
			Seen: evidence.Observation{
				Files: map[string]string{mountsFile: "8 8 0:8 / / ro - 9p none ro\n", statusFile: "NoNewPrivs: 1"},
				Sentry: &evidence.Sentry{
					Name: "runsc-sandbox", Status: "NoNewPrivs: 1\nSeccomp: 2", Files: map[string]string{evidence.OOMScoreFile: "0"},
					Namespaces: map[string]string{"mnt": "own", "ipc": "own", "uts": "own"},
				},
			},
		}
		status := func() (found Status) {
			for _, probe := range Judge(e) {
				if probe.ID == c.trips {
					found = probe.Status
				}
			}
			return found
		}
		assert.Equal(t, Pass, status(), name)
		c.edit(&e.Seen)
		assert.Equal(t, Fail, status(), name)
	}
}
