package policy

import (
	"slices"
	"strings"
)

// imagePath splits an image that names a path, such as "rootfs:dir".
func imagePath(image string) (kind, path string, ok bool) {
	kind, path, found := strings.Cut(image, ":")
	return kind + ":", path, found && slices.Contains([]string{"rootfs", "dockerfile", "devcontainer"}, kind)
}

// builds reports whether the image may be built from a project's files, which runs them outside the sandbox.
func (p *Policy) builds() bool {
	kind, _, ok := imagePath(p.Image)
	return ok && kind != "rootfs:"
}

func (v *validator) image() {
	if _, path, ok := imagePath(v.Image); ok && path == "" || !ok && strings.ContainsAny(v.Image, " \t\n") {
		v.fail("image", "write NAME:TAG, rootfs:PATH, dockerfile:PATH or devcontainer:PATH", "%q names no image", v.Image)
	}
}

// namedImage is fixed, where a build must also be named.
func namedImage(j *joiner, key string) {
	if j.floor.Image == "" && j.run.builds() {
		j.fail(key, key, "a build runs outside the sandbox, and this one is not named")
	}
	fixed(j, key)
}
