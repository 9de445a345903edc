package verify

import (
	"slices"
	"strconv"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// A mount lies on one name in the kernel's cache. A file system that ignores letter case
// behind the kernel's back, as a Mac's share does, hands out the bare file under any other.
var spellingCheck = check{
	id:       "rules.spelling",
	expected: "no other letter case or Unicode form of a protected path leads round its mount",
	fix: "the workdir's file system takes several spellings for one name: use --copy; " +
		"if this is a copy, set XDG_STATE_HOME to a directory where names are exact",
	judge: (*scene).judgeSpellings,
}

// noSuchName holds the errors with which a file system says that it has no such entry, or could have none.
var noSuchName = []string{"ENOENT", "ENAMETOOLONG", "EILSEQ"}

func (s *scene) judgeSpellings() finding {
	if s.Seen.Spellings == nil {
		return inconclusive("no spelling was tried")
	}
	var unexpected, doubts []string
	for other, original := range s.Plan.Spellings {
		found, tried := s.Seen.Spellings[other]
		switch {
		case !tried:
			doubts = append(doubts, other+" was not tried")
		case slices.Contains(noSuchName, found.Open):
		case found.Open != evidence.Succeeded:
			doubts = append(doubts, "opening "+other+" gave "+found.Open)
		case found.Listed: // it is another file
		case found.Opened != "" && found.Opened == found.Original: // the kernel folds the name itself, and keeps the mount
		default:
			unexpected = append(unexpected, other+" leads to "+original+", round its mount")
		}
	}
	if len(unexpected) == 0 && len(doubts) > 0 {
		return inconclusive(summarize(doubts))
	}
	return failIfAny(unexpected, strconv.Itoa(len(s.Plan.Spellings))+" other spellings lead round no mount")
}
