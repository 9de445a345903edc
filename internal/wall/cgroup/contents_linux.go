package cgroup

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/containerd/cgroups/v3/cgroup1"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// Contents returns evidence.CgroupFiles as they would read inside pid's cgroup,
// and the processes that share its memory limit.
func Contents(pid int) (files map[string]string, members []int, err error) {
	group, err := Of(pid)
	if err != nil {
		return nil, nil, err
	}
	files = map[string]string{}
	for _, path := range evidence.CgroupFiles {
		if text, err := group.file(strings.TrimPrefix(path, root+"/")); err == nil {
			files[path] = text
		}
	}
	list := "cgroup.procs"
	if group.legacy != nil {
		list = "memory/" + list
	}
	text, err := group.file(list)
	for field := range strings.FieldsSeq(text) {
		member, _ := strconv.Atoi(field)
		members = append(members, member)
	}
	return files, members, err
}

// file reads NAME on cgroup v2, and CONTROLLER/NAME on v1.
func (g *Group) file(name string) (text string, err error) {
	dir := g.unified
	controller, file, hasController := strings.Cut(name, "/")
	if hasController != (g.legacy != nil) {
		return "", os.ErrNotExist
	}
	if hasController {
		if dir, err = g.legacy(cgroup1.Name(controller)); err != nil {
			return "", err
		}
		dir = filepath.Join(controller, dir)
		name = file
	}
	data, err := os.ReadFile(filepath.Join(root, dir, name))
	return string(data), err
}
