// Package attest signs the records in a directory, and verifies them. The
// signature is a DSSE envelope of an in-toto Statement, whose subjects are the
// records by name and SHA-256.
package attest

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"github.com/secure-systems-lab/go-securesystemslib/dsse"

	"github.com/sandboxrun/sandboxrun/internal"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
)

const (
	payloadType   = "application/vnd.in-toto+json"
	statementType = "https://in-toto.io/Statement/v1"
	// PredicateType tells our statements from others that the same key has signed.
	PredicateType = "https://github.com/sandboxrun/sandboxrun/records/v1"
)

type statement struct {
	Type          string    `json:"_type"`
	Subjects      []subject `json:"subject"`
	PredicateType string    `json:"predicateType"`
	Predicate     predicate `json:"predicate"`
}

type subject struct {
	Name   string            `json:"name"`
	Digest map[string]string `json:"digest"`
}

type predicate struct {
	Sandboxrun string    `json:"sandboxrun"`
	SignedAt   time.Time `json:"signed_at"`
}

// SignDir writes attestation.json for the records in dir. A nil key signs nothing.
func (k *Key) SignDir(dir string) error {
	if k == nil {
		return nil
	}
	if err := k.signDir(dir); err != nil {
		return fmt.Errorf("cannot sign the records in %s: %w", dir, err)
	}
	return nil
}

func (k *Key) signDir(dir string) error {
	digests, err := digestRecords(dir)
	if err != nil {
		return err
	}
	s := statement{Type: statementType, PredicateType: PredicateType, Predicate: predicate{internal.Version(), time.Now().UTC()}}
	for _, name := range slices.Sorted(maps.Keys(digests)) {
		s.Subjects = append(s.Subjects, subject{name, map[string]string{"sha256": digests[name]}})
	}
	payload, err := json.Marshal(s)
	if err != nil {
		return err
	}
	signer, err := dsse.NewEnvelopeSigner(k)
	if err != nil {
		return err
	}
	envelope, err := signer.SignPayload(context.Background(), payloadType, payload)
	if err != nil {
		return err
	}
	data, err := json.Marshal(envelope)
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(dir, record.AttestationFile), append(data, '\n'), 0o644, renameio.WithTempDir(dir))
}

// VerifyPath returns nil only if this key signed the very records that a
// directory now holds. path is that directory, or one of those records.
func (k *Key) VerifyPath(path string) error {
	dir := path
	var named string
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		dir = filepath.Dir(path)
		named = filepath.Base(path)
	}
	signed, err := k.signedDigests(dir)
	if err != nil {
		return err
	}
	if named != "" && signed[named] == "" {
		return fmt.Errorf("%s is not among the signed records", path)
	}
	found, err := digestRecords(dir)
	if err != nil {
		return err
	}
	var faults []string
	for name, digest := range signed {
		if found[name] == "" {
			faults = append(faults, name+" is missing")
		} else if found[name] != digest {
			faults = append(faults, name+" was changed")
		}
	}
	for name := range found {
		if signed[name] == "" {
			faults = append(faults, name+" was added")
		}
	}
	if len(faults) > 0 {
		slices.Sort(faults)
		return fmt.Errorf("the records in %s are not those that were signed: %s", dir, text.FirstFew(faults))
	}
	return nil
}

func (k *Key) signedDigests(dir string) (map[string]string, error) {
	envelope, err := readEnvelope(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no %s: it was not signed with --sign-key, or was killed first", dir, record.AttestationFile)
	} else if err != nil {
		return nil, err
	}
	verifier, err := dsse.NewEnvelopeVerifier(k)
	if err != nil {
		return nil, err
	}
	_, payload, err := verifier.VerifyAndDecode(context.Background(), envelope)
	if err != nil {
		return nil, fmt.Errorf("the signature in %s is not valid for this key: another key made it, or it was altered", dir)
	}
	var s statement
	err = json.Unmarshal(payload, &s)
	if err != nil || envelope.PayloadType != payloadType || s.Type != statementType || s.PredicateType != PredicateType {
		return nil, fmt.Errorf("what was signed in %s is not a list of sandboxrun's records", dir)
	}
	digests := map[string]string{}
	for _, subject := range s.Subjects {
		digests[subject.Name] = subject.Digest["sha256"]
	}
	return digests, nil
}

// ClaimedSigner returns the key that the attestation in dir names, unchecked, or "".
func ClaimedSigner(dir string) string {
	envelope, err := readEnvelope(dir)
	if err != nil || len(envelope.Signatures) == 0 {
		return ""
	}
	return fmt.Sprintf("%.100s", envelope.Signatures[0].KeyID)
}

func readEnvelope(dir string) (*dsse.Envelope, error) {
	file, err := openRecord(filepath.Join(dir, record.AttestationFile))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var envelope dsse.Envelope
	if err := json.NewDecoder(io.LimitReader(file, 512<<20)).Decode(&envelope); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", file.Name(), err)
	}
	return &envelope, nil
}

func digestRecords(dir string) (map[string]string, error) {
	names, err := record.List(dir)
	if err != nil {
		return nil, err
	}
	digests := map[string]string{}
	for _, name := range names {
		if name == record.AttestationFile {
			continue
		}
		if digests[name], err = digestFile(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	return digests, nil
}

func digestFile(path string) (string, error) {
	file, err := openRecord(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// openRecord refuses a link, which could lead elsewhere later, and a pipe, which could hang.
func openRecord(path string) (*os.File, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file", path)
	}
	return os.Open(path)
}
