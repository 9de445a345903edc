package registry

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/renameio/v2"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

// blob is a layer that is never stored here: it is written once to learn its digest, and again if a registry lacks it.
type blob struct {
	sums
	write func(io.Writer) error
	// onPush is called if it is.
	onPush func()
}

// sums is what the cache keeps of a blob.
type sums struct {
	Packed, Plain v1.Hash
	Bytes         int64
}

// newBlob takes a key that changes whenever what write writes does.
func newBlob(key string, write func(io.Writer) error) (blob, error) {
	b := blob{write: write}
	dir, err := disk.CacheDir("digests")
	if err != nil {
		return b, err
	}
	// Another Go may compress in another way.
	record := filepath.Join(dir, fmt.Sprintf("%x", sha256.Sum256([]byte(runtime.Version()+key))))
	if data, err := os.ReadFile(record); err == nil && json.Unmarshal(data, &b.sums) == nil {
		return b, nil
	}
	plain := sha256.New()
	packed := b.pack(plain)
	defer packed.Close()
	if b.Packed, b.Bytes, err = v1.SHA256(packed); err != nil {
		return b, err
	}
	b.Plain = hashOf(plain)
	data, err := json.Marshal(b.sums)
	return b, errors.Join(err, renameio.WriteFile(record, data, 0o600))
}

func hashOf(sum hash.Hash) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sum.Sum(nil))}
}

func (b blob) pack(plain io.Writer) io.ReadCloser {
	return tarball.Stream(func(w io.Writer) error {
		compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
		if err := b.write(io.MultiWriter(compressed, plain)); err != nil {
			return err
		}
		return compressed.Close()
	})
}

func (b blob) Digest() (v1.Hash, error)            { return b.Packed, nil }
func (b blob) DiffID() (v1.Hash, error)            { return b.Plain, nil }
func (b blob) Size() (int64, error)                { return b.Bytes, nil }
func (b blob) MediaType() (types.MediaType, error) { return types.DockerLayer, nil }

func (b blob) Compressed() (io.ReadCloser, error) {
	b.onPush()
	return b.pack(io.Discard), nil
}

// treeBlob holds a directory that never changes, less the absolute paths of skip.
func treeBlob(dir string, skip map[string]bool) (blob, error) {
	info, err := os.Stat(dir) // it may have been pruned and made again
	if err != nil {
		return blob{}, err
	}
	return newBlob(fmt.Sprint(dir, info.ModTime().UnixNano(), skip), func(w io.Writer) error {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return err
		}
		defer root.Close()
		archive := tarball.Stream(func(w io.Writer) error {
			return tarball.Pack(w, root, func(name string) bool { return skip["/"+name] })
		})
		defer archive.Close()
		out := tar.NewWriter(w)
		err = tarball.Each(archive, func(header *tar.Header, content io.Reader) error {
			if header.Typeflag != tar.TypeReg {
				header.ModTime = time.Time{} // that of our unpacking, which would give each runner its own digest
			}
			return tarball.Add(out, header, content)
		})
		return errors.Join(err, out.Close())
	})
}
