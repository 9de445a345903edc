package pathrule

import "slices"

// A Cursor is a list of patterns at one directory of a walk. It is immutable,
// and the zero Cursor matches nothing.
type Cursor struct {
	threads []thread
	fold    bool
}

type thread struct {
	glob  *glob
	state uint64
	// floating are the positions that let the pattern start at any depth.
	floating uint64
	index    int
}

func (c Cursor) spell(name string) string {
	if c.fold {
		return fold(name)
	}
	return name
}

// Match reports which pattern names this entry of the cursor's directory. It
// does not look at the directory's ancestors: what a match covers is for the
// walker to carry down.
func (c Cursor) Match(name string, dir bool) (index int, ok bool) {
	if len(c.threads) == 0 {
		return 0, false
	}
	name = c.spell(name)
	cancelled := false
	for i := len(c.threads) - 1; i >= 0; i-- {
		t := &c.threads[i]
		switch {
		case !t.glob.ends(t.state, name, dir):
		case t.glob.negated:
			cancelled = true
		case !cancelled || !t.glob.relative:
			return t.index, true
		}
	}
	return 0, false
}

// Enter returns the cursor for a subdirectory.
func (c Cursor) Enter(name string) Cursor {
	name = c.spell(name)
	exception := -1
	for _, t := range c.threads {
		if t.glob.frees && t.glob.ends(t.state, name, true) {
			exception = t.index
		}
	}
	return c.with(func(t thread) uint64 {
		if t.index < exception && t.glob.relative {
			return 0
		}
		return t.glob.step(t.state, name) &^ (1 << len(t.glob.segments))
	})
}

// Exception reports which negated pattern names this entry of the cursor's directory.
func (c Cursor) Exception(name string, dir bool) (index int, ok bool) {
	for _, t := range c.threads {
		if t.glob.negated && t.glob.ends(t.state, c.spell(name), dir) {
			return t.index, true
		}
	}
	return 0, false
}

// Anchored drops the patterns' freedom to start at any depth. What is left are
// those that have already matched a part of the way here.
func (c Cursor) Anchored() Cursor {
	return c.with(func(t thread) uint64 {
		if t.glob.negated {
			return t.state
		}
		return t.state &^ t.floating
	})
}

// Pending reports a pattern that could still match below the cursor's directory.
func (c Cursor) Pending() (index int, ok bool) {
	for _, t := range c.threads {
		if !t.glob.negated {
			return t.index, true
		}
	}
	return 0, false
}

// Through reports a pattern that spells out name as a directory on its way.
func (c Cursor) Through(name string) (index int, ok bool) {
	name = c.spell(name)
	for _, t := range c.threads {
		for i, s := range t.glob.segments[:len(t.glob.segments)-1] {
			if !t.glob.negated && s.literal && t.state&(1<<i) != 0 && s.test(name) {
				return t.index, true
			}
		}
	}
	return 0, false
}

// Join returns a cursor that matches what either does. Both come from one List.
func (c Cursor) Join(other Cursor) Cursor {
	threads := slices.Concat(c.threads, other.threads)
	slices.SortStableFunc(threads, func(a, b thread) int { return a.index - b.index })
	return Cursor{threads: threads, fold: c.fold || other.fold}
}

// with moves every thread to a new state. Most directories move none, and then
// nothing is allocated.
func (c Cursor) with(move func(thread) uint64) Cursor {
	var moved []thread
	for i, t := range c.threads {
		state := move(t)
		if moved == nil {
			if state == t.state {
				continue
			}
			moved = append(make([]thread, 0, len(c.threads)), c.threads[:i]...)
		}
		if state != 0 {
			t.state = state
			moved = append(moved, t)
		}
	}
	if moved != nil {
		c.threads = moved
	}
	return c
}

// Find walks names down from the cursor, and reports the pattern that matches
// the path or one of its ancestors. dir says whether the last name is a directory.
func (c Cursor) Find(names []string, dir bool) (index int, ok bool) {
	for i, name := range names {
		if index, ok := c.Match(name, dir || i < len(names)-1); ok {
			return index, true
		}
		c = c.Enter(name)
	}
	return 0, false
}
