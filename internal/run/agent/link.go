package agent

import (
	"path"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/sandbox"
)

// rootStandIn takes the place of /root, which the sandbox's user cannot enter.
const rootStandIn = "/tmp/.root"

// imagesOwn are the directories in which a link could hide a part of the image or of the sandbox.
var imagesOwn = strings.Fields("/.sandboxrun /bin /boot /dev /etc /lib /lib32 /lib64 /libx32 /nix /opt /proc /run /sbin /sys " +
	"/usr /var/lock /var/run /workspace")

// links make the workdir's paths on the host work in the sandbox.
type links struct {
	// files go in the read-only root, and late are links to make in HOME or /tmp once it runs.
	files []sandbox.File
	late  []string
	// places are the paths that then work.
	places []string
}

func linksFor(places []string) (l links) {
	root := sandbox.File{Path: "/root", Link: rootStandIn}
	for _, place := range places {
		under := func(dir string) bool { return strings.HasPrefix(place+"/", dir+"/") }
		shared := slices.Contains([]string{"/", "/home", "/root", "/tmp", "/var", sandbox.Home}, place) || path.Dir(place) == "/var"
		nested := slices.ContainsFunc(l.places, func(other string) bool { return under(other) || strings.HasPrefix(other, place+"/") })
		switch {
		case shared || nested || slices.ContainsFunc(imagesOwn, under) || strings.HasPrefix(place, sandbox.Home+"/."):
			continue
		case under("/tmp") || under(sandbox.Home):
			l.late = append(l.late, place)
		case under(root.Path):
			if !slices.ContainsFunc(l.files, func(f sandbox.File) bool { return f.Path == root.Path }) {
				l.files = append(l.files, root)
			}
			l.late = append(l.late, rootStandIn+strings.TrimPrefix(place, root.Path))
		default:
			l.files = append(l.files, sandbox.File{Path: place, Link: sandbox.Workdir})
		}
		l.places = append(l.places, place)
	}
	return l
}
