package run

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
)

// storePolicy writes policy.json, in which a text that holds a secret is masked.
// A pattern may be the very secret that it hides, and a resumed run needs it, so
// the rules are then also kept whole in the private state directory.
func storePolicy(dir *record.Dir, p *policy.Policy, redactor *redact.Redactor) error {
	var data bytes.Buffer
	if err := json.Indent(&data, maskedPolicy(p, redactor), "", "  "); err != nil {
		return err
	}
	data.WriteByte('\n')
	if err := dir.WriteFile(record.PolicyFile, data.Bytes()); err != nil {
		return err
	}
	rules := &policy.Policy{Permissions: p.Permissions, Hooks: policy.Hooks{Redact: p.Hooks.Redact}}
	whole := maskedPolicy(rules, &redact.Redactor{})
	if bytes.Equal(whole, maskedPolicy(rules, redactor)) {
		return nil
	}
	path, err := privateRules(p.Digest())
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, whole, 0o600)
}

func maskedPolicy(p *policy.Policy, redactor *redact.Redactor) json.RawMessage {
	versioned := *p
	versioned.Version = record.Version
	return yamlfile.JSON(versioned, func(value string) string {
		if redactor.Text(value) != value {
			return redact.Mask
		}
		return value
	})
}

func privateRules(digest string) (string, error) {
	dir, err := disk.StateDir("rules")
	return filepath.Join(dir, filepath.Base(strings.TrimPrefix(digest, "sha256:"))+".json"), err
}
