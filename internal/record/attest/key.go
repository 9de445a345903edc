package attest

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"
)

// Key is an ECDSA P-256 or Ed25519 key. One from [LoadPublic] can only verify.
type Key struct {
	public  crypto.PublicKey
	private crypto.Signer
	pem     string
}

const makeKey = "make one with 'openssl genpkey -algorithm ed25519'"

// LoadPrivate reads a private key from a PEM file.
func LoadPrivate(file string) (*Key, error) {
	block, err := readBlock(file, "PRIVATE KEY")
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, makeKey)
	}
	key := &Key{pem: string(pem.EncodeToMemory(block))}
	if block.Type == "EC PRIVATE KEY" {
		key.private, err = x509.ParseECPrivateKey(block.Bytes)
	} else {
		parsed, parseErr := x509.ParsePKCS8PrivateKey(block.Bytes)
		key.private, _ = parsed.(crypto.Signer)
		err = parseErr
	}
	if err != nil || key.private == nil || !supported(key.private.Public()) {
		return nil, fmt.Errorf("%s is not an unencrypted ECDSA P-256 or Ed25519 key: %s", file, makeKey)
	}
	key.public = key.private.Public()
	return key, nil
}

// LoadPublic reads a public key from a PEM file.
func LoadPublic(file string) (*Key, error) {
	const export = "write the signing key's public half with 'openssl pkey -pubout'"
	block, err := readBlock(file, "PUBLIC KEY")
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, export)
	}
	public, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil || !supported(public) {
		return nil, fmt.Errorf("%s is not an ECDSA P-256 or Ed25519 key: %s", file, export)
	}
	return &Key{public: public}, nil
}

func readBlock(name, kind string) (*pem.Block, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, 1<<16))
	if err != nil {
		return nil, err
	}
	rest := []byte(strings.TrimPrefix(string(data), "\uFEFF"))
	for {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return nil, fmt.Errorf("%s holds no %s in PEM form", name, strings.ToLower(kind))
		}
		if strings.HasSuffix(block.Type, kind) { // openssl ecparam writes the curve's name first
			return block, nil
		}
	}
}

func supported(public crypto.PublicKey) bool {
	if key, ok := public.(*ecdsa.PublicKey); ok {
		return key.Curve == elliptic.P256()
	}
	_, ok := public.(ed25519.PublicKey)
	return ok
}

// Secret returns the private key's text, for a redactor, without the lines that frame any key.
func (k *Key) Secret() string {
	lines := strings.Split(strings.TrimSpace(k.pem), "\n")
	return strings.Join(lines[1:len(lines)-1], "\n")
}

// Public implements dsse.Verifier.
func (k *Key) Public() crypto.PublicKey { return k.public }

// KeyID is the fingerprint that ssh-keygen -l would show.
func (k *Key) KeyID() (string, error) { return dsse.SHA256KeyID(k.public) }

// Sign implements dsse.Signer.
func (k *Key) Sign(_ context.Context, data []byte) ([]byte, error) {
	hash := crypto.SHA256
	if _, hashesItself := k.public.(ed25519.PublicKey); hashesItself {
		hash = 0
	}
	return crypto.SignMessage(k.private, rand.Reader, data, hash)
}

// Verify implements dsse.Verifier.
func (k *Key) Verify(_ context.Context, data, signature []byte) error {
	valid := false
	switch public := k.public.(type) {
	case ed25519.PublicKey:
		valid = ed25519.Verify(public, data, signature)
	case *ecdsa.PublicKey:
		digest := sha256.Sum256(data)
		valid = ecdsa.VerifyASN1(public, digest[:], signature)
	}
	if !valid {
		return errors.New("the signature is not valid")
	}
	return nil
}
