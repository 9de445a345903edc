// Package guest supplies the program that runs as PID 1 in every sandbox.
//
// sandboxrun itself cannot serve: a default build links glibc, and on macOS it
// is no Linux program. A release embeds prebuilt guests. Any other build embeds
// the guest's source, and compiles it on first use.
package guest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// GoArch spells an architecture as Go does, also if uname gave it.
func GoArch(arch string) string {
	return strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(arch)
}

// Binary returns the path of the guest for linux/arch, which is cached under
// its digest.
func Binary(ctx context.Context, arch string, progress func(string)) (string, error) {
	arch = GoArch(arch)
	if arch != "amd64" && arch != "arm64" {
		return "", fmt.Errorf("the engine's machine is %s: use an amd64 or arm64 one", arch)
	}
	dir, err := disk.CacheDir("guest")
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, arch+"-"+digest())
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	lock, err := disk.WaitLock(ctx, path+".lock", nil)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	scratch := path + ".tmp"
	if err := os.RemoveAll(scratch); err != nil {
		return "", err
	}
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	made := filepath.Join(scratch, "guest")
	if err := produce(ctx, arch, made, progress); err != nil {
		return "", err
	}
	if err := os.Chmod(made, 0o755); err != nil {
		return "", err
	}
	return path, os.Rename(made, path)
}
