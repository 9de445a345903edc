package attest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// save writes a key as Notepad would, with a byte order mark and CRLF.
func save(t *testing.T, kind string, der []byte) string {
	file := filepath.Join(t.TempDir(), "key.pem")
	text := "\uFEFF" + strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})), "\n", "\r\n")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

func pair(t *testing.T, signer crypto.Signer) (private, public *Key) {
	der, err := x509.MarshalPKCS8PrivateKey(signer)
	require.NoError(t, err)
	private, err = LoadPrivate(save(t, "PRIVATE KEY", der))
	require.NoError(t, err)
	der, err = x509.MarshalPKIXPublicKey(signer.Public())
	require.NoError(t, err)
	public, err = LoadPublic(save(t, "PUBLIC KEY", der))
	require.NoError(t, err)
	return private, public
}

func curveKey(t *testing.T, curve elliptic.Curve) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(curve, rand.Reader)
	require.NoError(t, err)
	return key
}

func TestOnlyTheSignedRecordsVerify(t *testing.T) {
	_, other := pair(t, curveKey(t, elliptic.P256()))
	for _, signer := range []crypto.Signer{curveKey(t, elliptic.P256()), ed25519.NewKeyFromSeed(make([]byte, 32))} {
		private, public := pair(t, signer)
		for edit, want := range map[string]string{
			"echo >report.html; echo >summary.md; echo >discount/notes": "",
			"echo >>summary.json":                                          "summary.json was changed",
			"echo >>discount/changes.patch":                                "discount/changes.patch was changed",
			"echo >>discount/task.json":                                    "discount/task.json was changed",
			"rm discount/audit.jsonl":                                      "discount/audit.jsonl is missing",
			"echo >port/commits.bundle":                                    "port/commits.bundle was added",
			"cp -r port more":                                              "more/audit.jsonl was added",
			"mv port/result.json .r; ln -s ../.r port/result.json":         "not a plain file",
			"rm attestation.json":                                          "was not signed",
			`sed -i 's/"payload":"..../"payload":"AAAA/' attestation.json`: "not valid for this key",
			"sed -i s/in-toto+json/other/ attestation.json":                "not valid for this key",
		} {
			dir := t.TempDir()
			require.NoError(t, os.CopyFS(dir, os.DirFS("../../../testdata/v1/batch")))
			require.NoError(t, private.SignDir(dir))
			require.ErrorContains(t, other.VerifyPath(dir), "not valid for this key")
			require.NoError(t, exec.Command("sh", "-ec", `cd "$0"; `+edit, dir).Run())
			err := public.VerifyPath(filepath.Join(dir, "summary.json"))
			if want != "" {
				assert.ErrorContains(t, err, want)
				continue
			}
			require.NoError(t, err)
			require.ErrorContains(t, public.VerifyPath(filepath.Join(dir, "report.html")), "not among the signed records")
		}
	}
}

func TestKeysThatCannotBeUsedNameTheFix(t *testing.T) {
	p384, err := x509.MarshalECPrivateKey(curveKey(t, elliptic.P384()))
	require.NoError(t, err)
	for _, file := range []string{save(t, "EC PRIVATE KEY", p384), save(t, "ENCRYPTED PRIVATE KEY", p384),
		save(t, "PUBLIC KEY", p384)} {
		_, err := LoadPrivate(file)
		require.ErrorContains(t, err, "openssl genpkey")
		_, err = LoadPublic(file)
		require.ErrorContains(t, err, "openssl pkey -pubout")
	}
	p256, err := x509.MarshalECPrivateKey(curveKey(t, elliptic.P256()))
	require.NoError(t, err)
	_, err = LoadPrivate(save(t, "EC PRIVATE KEY", p256))
	require.NoError(t, err)
}
