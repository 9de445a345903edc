package pathrule

// A List is the deny or ask patterns for one kind of access, in the order written.
type List []Pattern

func (l List) atRoot() Cursor {
	c := Cursor{fold: true}
	for i, p := range l {
		for _, g := range p.wide {
			c.threads = append(c.threads, thread{glob: g, state: g.closure(1), index: i})
		}
	}
	return c
}

// Match reports which pattern covers a path. A relative path is in the workdir.
func (l List) Match(name string) (index int, ok bool) {
	return l.atRoot().Find(absolute(name), true)
}

// Start returns the cursor at the top of the workdir.
func (l List) Start() Cursor {
	c := Cursor{fold: true}
	name := Workdir[1:]
	for _, t := range l.atRoot().threads {
		if t.glob.ends(t.state, name, true) {
			everything := *t.glob
			everything.segments = []segment{wildcard("*")}
			everything.dirOnly = false
			t.glob = &everything
			t.state = 1
		} else {
			t.state = t.glob.step(t.state, name) &^ (1 << len(t.glob.segments))
			t.floating = t.glob.floating(t.state)
		}
		if t.state != 0 {
			c.threads = append(c.threads, t)
		}
	}
	return c
}
