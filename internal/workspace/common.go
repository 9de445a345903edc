package workspace

import (
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// planShipping sets Common. A run with no Base shares only its snapshot, since nothing says that another will follow.
func (w *Workspace) planShipping(s *survey) {
	share := func(dir, target string, except map[string]bool) {
		w.Common = append(w.Common, layer.SharedDir{Dir: dir, Target: target, Except: except})
	}
	if s.snapshot != nil {
		share(s.snapshot.Files(), evidence.Workdir, blanks(w.plan, s))
	}
	if s.home != "" {
		w.bindHome(s.home)
		share(s.home, evidence.Home, nil)
	}
	if w.base == nil || w.base.setup {
		return
	}
	for _, m := range w.mounts {
		if m.Rule == objectsRule {
			share(m.Source, m.Target, nil)
		}
	}
	share(s.files, evidence.Workdir, blanks(w.plan, s))
}
